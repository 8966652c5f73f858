"""The studio: the open project, its routes and its page."""
