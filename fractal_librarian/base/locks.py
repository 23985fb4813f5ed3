"""File locks between processes.

A lock belongs to an open file or folder. The kernel releases it when that is closed, so a process
that is killed never leaves a stale lock behind.
"""

import fcntl
import time
from typing import IO, Any


def try_lock(file: int | IO[Any], timeout: float = 0, *, shared: bool = False) -> bool:
    """Lock an open file. Return False if it is still locked by another after `timeout` seconds.

    Shared locks exclude only an exclusive one.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        else:
            return True


def unlock(file: int | IO[Any]) -> None:
    """Release the lock and keep the file open."""
    fcntl.flock(file, fcntl.LOCK_UN)
