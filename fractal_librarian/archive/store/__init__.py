"""Copy: add the planned files to the archive."""
