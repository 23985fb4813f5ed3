"""Applies the lease to a runtime's own tools.

`command.py` starts once for every tool call, so it must import very little.
"""
