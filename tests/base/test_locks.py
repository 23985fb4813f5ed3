import threading

from fractal_librarian.base.locks import try_lock, unlock


def test_a_lock_excludes_others_until_it_is_released_or_closed(tmp_path):
    path = tmp_path / "lock"
    with path.open("w") as first:
        with path.open() as second:
            assert try_lock(first)
            assert not try_lock(second, timeout=0.01)
            unlock(first)
            assert try_lock(second)
            assert not try_lock(first)
        assert try_lock(first)


def test_a_timeout_waits_for_the_release(tmp_path):
    path = tmp_path / "lock"
    with path.open("w") as first, path.open() as second:
        assert try_lock(first)
        release = threading.Timer(0.02, unlock, [first])
        release.start()
        assert try_lock(second, timeout=30)
        release.join()
