"""Copy photos into folders by date, and check whether a source is safe to wipe.

    scan/    classify: read a source, and log each file's hash and date
    plan/    choose a path for each new hash, and write the manifest
    store/   copy: store each hash that the archive does not have yet; redate and refile
    check/   check and verify: read the source and the copies again, byte for byte
    media/   read the format, size and dates of a photo or video
    report/  write an HTML page about the archive

The logs under `_audit` are the source of truth (`audit.py`, `records.py`), and the index is derived
from them (`index.py`). Content is identified only by its hash, and a source only by its path. So a
swapped card, an edited file and a deleted file are the same event: a known hash has left its
source. It is *gone* if the archive has it, and *lost* if not.

This module imports nothing, so that a worker process starts quickly.
"""
