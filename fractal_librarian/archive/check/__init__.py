"""Check and verify. They read the actual bytes, and share no logic with `scan` or `plan`."""
