"""Leases: their terms, the decision on each call, mission state and the operator's actions."""
