"""Writes leases: from a template, the calls of past missions, or the schemas of tools."""
