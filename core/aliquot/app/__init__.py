"""The widgets and the state behind the app's pages. Nothing here computes a result."""
