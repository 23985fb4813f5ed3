"""Classify: list a source, and hash and date the files that are new or changed."""
