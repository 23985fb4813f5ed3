"""Traces of an agent's calls and messages, witnessed by the broker or imported."""
