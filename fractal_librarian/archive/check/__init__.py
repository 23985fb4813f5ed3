"""Check and verify: answers read from bytes, with none of the logic of `scan` or `plan`."""
