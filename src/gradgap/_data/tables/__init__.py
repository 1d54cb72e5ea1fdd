"""Users' files and folders, read as tables."""
