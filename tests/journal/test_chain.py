import hashlib
import json
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime
from typing import ClassVar

import pytest

from fractal_librarian.journal import (
    BODY_LIMIT,
    Fact,
    Journal,
    JournalError,
    Role,
    Value,
    View,
    prune,
    redact,
    verify,
)


class Ticked(Fact):
    kind: ClassVar[str] = "test_ticked"
    step: int = 1


class Total(Value):
    sum: int


def totals(version=1, factor=1):
    def fold(row, entry):
        return Total(sum=(row.sum if row else 0) + factor * entry.fact.step)

    def key(entry):
        return entry.mission if isinstance(entry.fact, Ticked) else None

    return View("totals", version, Total, key, fold)


@pytest.fixture
def journal(tmp_path):
    made = Journal(tmp_path / "journal.db", [totals()])
    for n in range(1, 7):
        with made.writing() as writer:
            writer.append("ab"[n % 2], Role.AGENT, Ticked(step=n), {"text": f"private-{n}"})
    return made


def tamper(journal, script):
    link = sqlite3.connect(journal.path)
    link.executescript(f"DROP TRIGGER no_update; DROP TRIGGER no_delete; {script}")
    link.close()


def test_an_untouched_journal_verifies(journal):
    found = verify(journal)
    assert (found.ok, found.entries) == (True, 6)


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        (
            "UPDATE entries SET envelope = replace(envelope, 'agent', 'mentor') WHERE seq = 3",
            "r3 was edited",
        ),
        ("DELETE FROM entries WHERE seq = 3", "r4 follows r2"),
        ("DELETE FROM entries WHERE seq = 1", "r2 follows r0"),
        (
            "UPDATE entries SET seq = -seq WHERE seq IN (2, 3); "
            "UPDATE entries SET seq = 5 + seq WHERE seq < 0",
            "r2 was moved",
        ),
        ("UPDATE entries SET mission = 'a' WHERE seq = 3", "r3 was moved or relabelled"),
        ("UPDATE entries SET envelope = 'x' WHERE seq = 3", "r3 cannot be read"),
        ("UPDATE bodies SET text = '{}' WHERE seq = 3", "r3 has an edited body"),
        ("DELETE FROM bodies WHERE seq = 3", "r3 lost its body"),
        ("UPDATE derived SET row = '{\"sum\": 0}'", "derived table totals disagrees"),
    ],
)
def test_each_kind_of_damage_is_found(journal, script, finding):
    tamper(journal, script)
    assert finding in "\n".join(verify(journal).problems)


def test_an_edit_with_a_recomputed_hash_breaks_the_next_link(journal):
    with journal.reading() as reader:
        envelope = list(reader.stored())[2].envelope.replace("agent", "mentor")
    digest = hashlib.sha256(envelope.encode()).hexdigest()
    tamper(journal, f"UPDATE entries SET envelope = '{envelope}', hash = '{digest}' WHERE seq = 3")
    assert verify(journal).problems == ("r4 does not link to the entry before it",)


def test_a_cut_tail_shows_only_against_an_earlier_head(journal):
    head = verify(journal).head
    assert verify(journal, head).ok
    tamper(journal, "DELETE FROM entries WHERE seq > 4")
    bare = Journal(journal.path)
    assert verify(bare).ok
    assert "tail was cut" in verify(bare, head).problems[0]


def test_the_database_itself_refuses_edits(journal):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sqlite3.connect(journal.path).execute("DELETE FROM entries")


def test_redacting_leaves_no_trace_in_any_file_and_the_chain_verifies(journal):
    with journal.reading() as reader:
        entry = reader.entry(3)
    assert redact(journal, [entry], "asked").bodies == 1
    on_disk = b"".join(path.read_bytes() for path in journal.path.parent.glob("journal.db*"))
    assert b"private-3" not in on_disk
    assert b"private-4" in on_disk
    assert verify(journal).ok


def test_pruning_one_mission_keeps_the_others_bodies(journal):
    assert prune(journal, datetime.now(UTC), "a").bodies == 3
    with journal.reading() as reader:
        assert [n for n in range(1, 7) if reader.body(n)] == [1, 3, 5]
    assert verify(journal).ok


def test_a_receipt_resolves_only_within_its_mission(journal):
    with journal.reading() as reader:
        assert reader.resolve("r2", "a").fact.step == 2
        assert [reader.resolve(r, "b") for r in ("r2", "r99", "2", "r" + "9" * 40)] == [None] * 4


def test_a_changed_view_is_rebuilt_when_the_journal_opens(journal):
    doubled = totals(version=2, factor=2)
    with Journal(journal.path, [doubled]).reading() as reader:
        assert reader.row(doubled, "a").sum == 24


def test_a_failed_transaction_leaves_nothing(journal):
    def fail():
        with journal.writing() as writer:
            writer.append("a", Role.AGENT, Ticked())
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert verify(journal).entries == 6


def test_secrets_are_removed_and_long_bodies_capped(journal):
    journal.secrets.add('pass"word-1234')
    with journal.writing() as writer:
        said = {"a": ['x pass"word-1234'], "b": "flt_" + "k" * 43, "name": "caf\udce9"}
        first = writer.append("a", Role.AGENT, Ticked(), said)
        second = writer.append("a", Role.AGENT, Ticked(), {"text": "x" * BODY_LIMIT})
        assert writer.body(first.seq) == {"a": ["x [secret]"], "b": "[secret]", "name": "caf\udce9"}
        assert writer.body(second.seq)["length"] > BODY_LIMIT
    assert verify(journal).ok


def test_an_export_can_be_checked_with_sha256_alone(journal):
    previous = "0" * 64
    with journal.reading() as reader:
        for line in (stored.exported() for stored in reader.stored()):
            assert json.loads(line["envelope"])["previous"] == previous
            previous = hashlib.sha256(line["envelope"].encode()).hexdigest()
    assert previous == verify(journal).head


def test_processes_that_create_and_write_at_once_keep_one_chain(tmp_path):
    writer = (
        "import sys, pathlib\n"
        "from fractal_librarian.journal import Journal, Role\n"
        "from fractal_librarian.lease.facts import Revoked\n"
        "journal = Journal(pathlib.Path(sys.argv[1]))\n"
        "for _ in range(200):\n"
        "    with journal.writing() as w: w.append('m', Role.AGENT, Revoked())\n"
    )
    path = tmp_path / "journal.db"
    processes = [subprocess.Popen([sys.executable, "-c", writer, path]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    found = verify(Journal(path))
    assert (found.ok, found.entries) == (True, 600)


def test_a_newer_or_foreign_file_is_refused_clearly(journal, tmp_path):
    tamper(journal, "PRAGMA user_version = 99")
    with pytest.raises(JournalError, match="Upgrade"):
        Journal(journal.path)
    (tmp_path / "other.db").write_text("not a database, " * 100)
    with pytest.raises(JournalError, match="not a database"):
        Journal(tmp_path / "other.db")
