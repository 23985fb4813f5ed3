"""The small process between the librarian and a confined program.

It is imported as a top-level package by a bare interpreter, so it uses only the standard library
and relative imports.
"""
