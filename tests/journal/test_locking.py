"""A commit and a checkpoint never overlap, which is what SQLite's WAL-reset bug needs."""

import fcntl
import threading

import pytest

from fractal_librarian.journal import Journal, JournalError


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal.db")


def commit(journal):
    with journal.writing():
        pass


def test_the_lock_is_held_for_a_transaction_and_freed_by_an_error(journal):
    with journal.path.with_suffix(".lock").open() as other:
        with pytest.raises(BlockingIOError), journal.writing():
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("act", [commit, Journal.empty_log])
def test_commits_and_checkpoints_wait_for_the_lock(journal, act):
    done = threading.Event()
    with journal.path.with_suffix(".lock").open() as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        threading.Thread(target=lambda: (act(journal), done.set())).start()
        assert not done.wait(0.1)
    assert done.wait(30)


def test_a_closed_journal_raises_its_own_error(journal):
    journal.close()
    with pytest.raises(JournalError):
        commit(journal)
