"""The limits on one call of the hook."""

TIMEOUT_SECONDS = 20.0
"""Shorter than the timeout that `librarian connect` writes into the settings."""

MAX_PAYLOAD_BYTES = 900_000
"""The server's limit, repeated here so that a local decision is the same."""
