"""The files in the destination: finding those that are there, and adding copies."""
