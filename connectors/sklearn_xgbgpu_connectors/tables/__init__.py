"""Tables with a log or a catalog, and databases: how each is read, and written in one commit."""
