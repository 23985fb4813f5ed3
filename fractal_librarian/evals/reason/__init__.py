"""The reasoning loop. Every function here is pure: no file, process, socket or clock."""

LOOP_VERSION = 2
"""Of the stages' wording and rules. Results from two versions are not comparable."""
