"""Sorts copies of photos by date, and answers one question: can this source be wiped now?

    scan/    classify reads a source and logs each file's hash and date
    plan/    gives each new hash a place, and writes the manifest
    store/   copy stores each hash that the destination lacks
    check/   check and verify read the source and the copies again, byte for byte

The logs under `_audit` are the record (`audit.py`, `records.py`), and the index is derived from
them (`index.py`). Content is known by its hash alone, and a source by its path alone. So a swapped
card, an edited file and a deleted file are the same event: a hash that was seen has left its
source. It is *gone* if the destination holds it, and *lost* if not.

This module imports nothing, so that a reader process starts quickly.
"""
