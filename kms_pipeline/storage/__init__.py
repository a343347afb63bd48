"""Files: the storages that hold them, the names that a table looks for, and the archive."""
