"""The small process that runs between the librarian and a sandboxed program.

A bare interpreter imports it as a top-level package, so it may use only the standard library and
relative imports.
"""
