"""A commit and a checkpoint never overlap, which is what SQLite's WAL-reset bug needs."""

import fcntl
import threading

import pytest

from fractal_librarian.journal import Journal, JournalError, Role
from fractal_librarian.lease import tokens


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


def test_a_look_up_sees_at_once_what_another_connection_has_committed(tmp_path):
    ours, theirs = (Journal(tmp_path / "journal.db", [tokens.TOKENS]) for _ in range(2))
    with ours.writing() as writer:
        token = tokens.create(writer, Role.MENTOR)
    bearer = ours.look_up(lambda reader: tokens.bearer_of(reader, token))
    with theirs.writing() as writer:
        tokens.revoke(writer, bearer)
    assert ours.look_up(lambda reader: tokens.bearer_of(reader, token)) is None


def test_a_look_up_neither_waits_for_a_transaction_nor_sees_its_rows(tmp_path):
    journal = Journal(tmp_path / "journal.db", [tokens.TOKENS])
    with journal.writing() as writer:
        token = tokens.create(writer, Role.MENTOR)
        assert journal.look_up(lambda reader: tokens.bearer_of(reader, token)) is None
    assert journal.look_up(lambda reader: tokens.bearer_of(reader, token)).role is Role.MENTOR


def test_a_closed_journal_raises_its_own_error(journal):
    journal.close()
    with pytest.raises(JournalError):
        commit(journal)
