"""Connects Open WebUI to a mission: a tool server, and a Filter that adds it to every turn."""
