"""The Explore page: a selection of rows, linked charts of it, and other views of the same rows."""
