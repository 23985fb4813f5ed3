"""The broker: discover, inspect and invoke, in front of any number of capabilities.

Start reading at `operations.py`.
"""
