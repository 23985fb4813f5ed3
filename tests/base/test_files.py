import os

import pytest

from fractal_librarian.base.files import write_atomically


def test_a_file_is_private_even_if_the_one_that_it_replaces_was_not(tmp_path):
    path = tmp_path / "key"
    write_atomically(path, b"old", 0o644)
    assert path.stat().st_mode & 0o777 == 0o644
    write_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path = tmp_path / "key"
    write_atomically(path, b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
