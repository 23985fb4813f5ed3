"""Decides where each file goes, and writes the manifests that say so."""
