"""Writing leases from evidence: the calls of past missions, and the schemas of tools."""
