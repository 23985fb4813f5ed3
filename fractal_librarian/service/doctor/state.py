"""Checks the state: its folder, the journal, and the missions that need the operator."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from fractal_librarian.broker import lease_check
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.journal import Journal, audit
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.quantities import spell_size
from fractal_librarian.lease.standing import missions
from fractal_librarian.lease.volumes import mounted_at
from fractal_librarian.service.doctor.findings import Finding, failure, warning, well
from fractal_librarian.service.wiring import load_catalogue

RESTORE = "If it is damaged, restore a backup as docs/deploy.md says."

_ELSEWHERE = "Stop the server, move the folder to a local disk, and set LIBRARIAN_HOME to it."
_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "afs", "fuse.sshfs", "fuse.rclone"}
_FULL, _TIGHT = 50 * 10**6, 10**9
_QUICK_ENTRIES = 50_000


def folder(home: Path) -> list[Finding]:
    there = next(path for path in (home, *home.parents) if path.exists())
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        mend = "Run as its owner, or set LIBRARIAN_HOME to a folder of your own."
        return [failure("state", f"{there} is not a folder that this account can write.", mend)]
    found, free = [], shutil.disk_usage(there).free
    if there == home and home.stat().st_mode & 0o077:
        judged = failure if home.stat().st_mode & 0o002 else warning
        mend = f"chmod 700 {shlex.quote(str(home))}"
        found.append(judged("state", f"{home} is open to other accounts.", mend))
    if free < _TIGHT:
        mend = "Free some space: nothing runs once the journal cannot be written."
        judged = failure if free < _FULL else warning
        found.append(judged("state", f"Only {spell_size(free)} is free at {home}.", mend))
    if (kind := mounted_at(str(there))[0]) in _NETWORK:
        said = f"{home} is on a network filesystem ({kind}), where the journal can be corrupted."
        found.append(failure("state", said, _ELSEWHERE))
    elif kind == "tmpfs":
        found.append(warning("state", f"{home} is in memory, and a reboot erases it.", _ELSEWHERE))
    return found or [well("state", f"{home} has {spell_size(free)} free.")]


def record(journal: Journal) -> Finding:
    with journal.reading() as reader:
        entries = reader.head()[0]
    if entries > _QUICK_ENTRIES:
        said = f"It opens. Its {entries:,} entries were not read: `librarian journal verify` does."
        return well("journal", said)
    if problems := audit(journal).problems:
        mend = "`librarian journal verify --repair` rebuilds derived tables, and lists the rest."
        return failure("journal", f"It does not verify: {problems[0]}.", f"{mend} {RESTORE}")
    return well("journal", f"{entries:,} entries verify.")


def needs(journal: Journal) -> list[Finding]:
    return list(_needs(journal)) or [well("missions", "None is stopped or waits for approval.")]


def _needs(journal: Journal) -> Iterator[Finding]:
    with journal.reading() as reader:
        live = [mission.id for mission in missions(reader) if not mission.standing.ended]
    catalogue = load_catalogue() if live else Catalogue()
    for name in live:
        mission = current(journal, name)
        standing = mission.standing
        for problem in lease_check.problems(mission.lease, catalogue):
            mend = f"librarian lease amend {name} --set KEY=VALUE"
            yield warning("missions", f"The lease of {name} cannot work: {problem}", mend)
        for stop in standing.stops:
            yield warning("missions", f"{name} is stopped. {stop.what}", stop.explain(name)["how"])
        for call in standing.waiting:
            mend = f"Read it with `librarian lease show {name}`. To let it run once: "
            mend += f"librarian lease approve {call.receipt}. To refuse it: "
            mend += f"librarian lease decline {call.receipt} --reason WHY"
            yield warning("missions", f"{name} waits for approval of {call.name}.", mend)
