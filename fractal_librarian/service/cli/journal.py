"""`librarian journal`: read, verify, back up and erase the journal."""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.evals.forge.ratings import OPERATOR
from fractal_librarian.journal import Reader, erasure, to_json, verification
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    PipeOutput,
    print_json,
    say,
    say_document,
)
from fractal_librarian.service.missions import timeline
from fractal_librarian.service.missions.erasure import with_copies
from fractal_librarian.service.settings import home
from fractal_librarian.service.wiring import open_journal

app = App("journal", help="Read, verify and erase what was recorded.")

Lines = Annotated[int, Parameter(alias="-n", validator=validators.Number(gte=0, lte=10**9))]


@app.command
def tail(
    *,
    mission: str | None = None,
    lines: Lines = 30,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the last entries.

    Args:
        mission: Only this mission's entries.
        lines: How many entries to show.
        follow: Keep printing new ones.
    """
    journal = open_journal()
    with journal.reading() as reader:
        only, seen = _mission_id(reader, mission), reader.head()[0]
        last = reversed(list(reader.entries(only, newest_first=True, limit=lines)))
        shown = [timeline.describe(reader, entry, OPERATOR) for entry in last]
    if as_json:
        print_json({"entries": [line.as_json() for line in shown]})
        return
    say(*[str(line) for line in shown] or ["Nothing is recorded yet."])
    while follow and not PipeOutput.reader_left:
        time.sleep(0.3)
        with journal.reading() as reader:
            for entry in reader.entries(only, after=seen):
                say(str(timeline.describe(reader, entry, OPERATOR)))
                seen = entry.seq


@app.command
def show(receipt: str, /, *, as_json: AsJson = False) -> None:
    """Show one receipt in full: the call, and its reply."""
    with open_journal().reading() as reader:
        shown = [
            timeline.describe(reader, e, OPERATOR).as_json()
            for e in timeline.entries_for(reader, receipt)
        ]
    if as_json:
        print_json({"entries": shown})
    else:
        say_document("\n".join(json.dumps(entry, indent=2, ensure_ascii=False) for entry in shown))


@app.command
def verify(*, head: str | None = None, repair: bool = False, as_json: AsJson = False) -> Exit:
    """Check the chain, the bodies and the derived tables.

    Args:
        head: A head hash from an earlier run. Needed to detect entries removed from the end.
        repair: Rebuild the derived tables from the entries first.
    """
    journal = open_journal()
    if repair:
        with journal.writing() as writer:
            writer.rebuild(everything=True)
    found = verification.verify(journal, head and head.strip().lower())
    if as_json:
        print_json({"ok": found.ok, **vars(found)})
    elif found.ok:
        say(
            f"{found.entries:,} entries verify. Keep the head elsewhere, for --head:",
            f"{found.head}",
        )
    else:
        say("The journal does not verify:", *found.problems)
    return Exit.DONE if found.ok else Exit.FAILED


@app.command
def export(*, mission: str | None = None) -> None:
    """Print every entry as a line of JSON, with what is needed to check the chain."""
    with open_journal().reading() as reader:
        for stored in reader.stored(_mission_id(reader, mission)):
            sys.stdout.buffer.write(f"{to_json(stored.exported())}\n".encode())
    sys.stdout.flush()


@app.command
def backup(file: Path, /, *, as_json: AsJson = False) -> None:
    """Write a verified copy of the journal to a new file. A server may be running."""
    if os.path.lexists(file):
        raise CommandError(f"{file} exists, and a backup never overwrites a file. Name a new file.")
    if not file.parent.is_dir():
        raise CommandError(f"There is no folder {file.parent}. Make it, or connect its drive.")
    if not (home() / "journal.db").exists():
        raise CommandError(f"There is no journal in {home()}. Set LIBRARIAN_HOME to its folder.")
    found = verification.back_up(open_journal(), file)
    if as_json:
        print_json({"ok": True, "file": str(file), "entries": found.entries, "head": found.head})
    else:
        say(f"{file} holds {found.entries:,} entries, and verifies. Its head:", f"{found.head}")


@app.command
def redact(receipts: list[str], /, *, reason: str = "redacted", as_json: AsJson = False) -> None:
    """Erase the arguments and results of these receipts, including pages read from them."""
    journal = open_journal()
    with journal.reading() as reader:
        entries = [entry for receipt in receipts for entry in timeline.entries_for(reader, receipt)]
        entries = with_copies(reader, entries)
    _report(erasure.redact(journal, entries, reason), as_json)


@app.command
def prune(*, older_than: str, mission: str | None = None, as_json: AsJson = False) -> None:
    """Erase all old arguments and results. The erasure is recorded.

    Args:
        older_than: An age, such as 90d; or 0 for everything.
        mission: Only this mission's entries.
    """
    try:
        age = timedelta(
            seconds=0 if older_than.rstrip("dhms") == "0" else parse_duration(older_than)
        )
        before = datetime.now(UTC) - age
    except (ValueError, OverflowError) as error:
        raise CommandError(f"--older-than: {error}.") from error
    with using_reserve(home()):  # Even opening the journal needs disk space.
        journal = open_journal()
        with journal.reading() as reader:
            only = _mission_id(reader, mission)
        _report(erasure.prune(journal, before, only), as_json)


def _mission_id(reader: Reader, name: str | None) -> str | None:
    return operator_actions.find(reader, name).id if name else None


def _report(erased: erasure.Erasure, as_json: bool) -> None:
    if as_json:
        print_json(vars(erased))
        return
    say(f"Erased {erased.bodies:,} bodies. The chain still verifies.")
    if not erased.overwritten:
        say("A reader keeps old pages in the write-ahead log. Run this again when it has finished.")
