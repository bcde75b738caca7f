"""The widgets and the state that the app's pages share. Nothing here computes a result."""
