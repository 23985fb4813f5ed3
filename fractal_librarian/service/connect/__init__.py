"""Configures agent runtimes to use the broker."""
