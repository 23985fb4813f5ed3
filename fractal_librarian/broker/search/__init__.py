"""Finds capabilities by keywords and, if an embedding model is available, by meaning."""
