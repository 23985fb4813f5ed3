"""Copy the planned files into the archive, and move the ones that are there."""
