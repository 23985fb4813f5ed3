"""The reasoning loop. Its functions are pure: they use no file, process, socket or clock."""

LOOP_VERSION = 2
"""Increase it when a stage's wording or rules change. Results of two versions do not compare."""
