"""Decide where each file goes, and write the manifests."""
