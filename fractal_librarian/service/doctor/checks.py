"""What a check finds. Whatever is not well comes with a way to mend it.

Checks what runs: the server, confinement, search and upstream servers.

Checks the state: its folder, the journal, and the missions that need the operator.

Checks an installation, and says how to mend what is wrong.
"""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import httpx2

from fractal_librarian.base.quantities import spell_size
from fractal_librarian.base.toml import InputError
from fractal_librarian.broker import lease_check
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.search import model_files
from fractal_librarian.journal import Journal, JournalError, audit
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.mission_state import missions
from fractal_librarian.lease.volumes import mounted_at
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.service import upstreams
from fractal_librarian.service.http.server import url_at
from fractal_librarian.service.serving import search_in_force
from fractal_librarian.service.settings import Search, Server, read_settings
from fractal_librarian.service.wiring import load_catalogue, open_journal
from fractal_librarian.upstreams.listings import Shelf
from fractal_librarian.upstreams.registry import health_of


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    found: str
    mend: str | None = None


def well(check: str, found: str) -> Finding:
    return Finding(check, Verdict.OK, found)


def warning(check: str, found: str, mend: str) -> Finding:
    return Finding(check, Verdict.WARNING, found, mend)


def failure(check: str, found: str, mend: str) -> Finding:
    return Finding(check, Verdict.FAILURE, found, mend)


_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_FIX = (
    "Install bubblewrap, unset LIBRARIAN_CONFINEMENT, and give bwrap an AppArmor profile: "
    "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)


def server(settings: Server) -> Finding:
    url = os.environ.get("LIBRARIAN_URL", "").rstrip("/") or url_at(settings.host, settings.port)
    try:
        health = httpx2.get(f"{url}/healthz", timeout=5, trust_env=False).json()
    except httpx2.ConnectError:
        mend = "Run `librarian serve`. If it runs elsewhere, set LIBRARIAN_URL."
        return warning("server", f"No server answers at {url}.", mend)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        health = None
    if isinstance(health, dict) and "indexing" in health:
        if health.get("ok") is True:
            return well("server", f"A librarian answers at {url}.")
        said = f"The librarian at {url} cannot record calls. {health.get('error', '')}"
        return failure("server", said, "Free space on its state folder's disk, and read its log.")
    mend = "Restart the server. If another program has the port, change port under [server]."
    return failure("server", f"{url} does not answer as a librarian does.", mend)


def confinement(apparmor_switch: Path = _APPARMOR_SWITCH) -> Finding:
    level = probe()
    if level.mechanism is Mechanism.BUBBLEWRAP:
        return well("confinement", "Bubblewrap confines programs.")
    said = "Only Landlock confines programs."
    if level.mechanism is Mechanism.NONE:
        said = "None: shell.run is refused, and upstream servers run unconfined."
    mend = "On Linux, install bubblewrap, allow user namespaces, and unset LIBRARIAN_CONFINEMENT."
    if apparmor_switch.exists() and apparmor_switch.read_text().strip() == "1":
        said += " AppArmor restricts user namespaces here, and bubblewrap needs them."
        mend = _APPARMOR_FIX
    return warning("confinement", " ".join([said, *level.passed_over, *level.leaves_open]), mend)


def search(settings: Search) -> Finding:
    in_force = search_in_force(settings)
    if in_force.semantic or settings.model == model_files.NO_MODEL:
        return well("search", str(in_force))
    mend = 'Do that to search by meaning too, or set model = "none" under [search].'
    return warning("search", str(in_force), mend)


def upstream_servers(journal: Journal) -> Iterator[Finding]:
    home = journal.path.parent
    file = upstreams.file_in_use(home)
    if not (found := upstreams.checked(journal, file) if file else []):
        yield well("upstreams", "None is configured.")
    for upstream in found:
        health = health_of(upstream, Shelf(home), checked=True)
        name = health.name
        if health.fault:
            mend = f"Correct or disable its entry in {file}, then run `librarian upstreams`."
            yield failure("upstreams", f"{name}: {health.fault}", mend)
        elif health.held:
            mend = f"Read them with `librarian upstreams`, then: librarian upstreams accept {name}"
            yield warning("upstreams", f"{name} has new or changed tools, which are held.", mend)
        else:
            yield well("upstreams", f"{name} is {health.state}. Tools on offer: {health.tools}.")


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


__all__ = ["Finding", "Verdict", "examine"]


def examine(home: Path) -> Iterator[Finding]:
    """Every finding, not only the first. A check is left out if what it rests on has failed."""
    yield from _guarded("state", lambda: folder(home))
    yield confinement()
    settings = None
    try:
        settings = read = read_settings(home)
    except (InputError, OSError) as error:
        yield failure("settings", str(error), "Correct that. The checks that need it were skipped.")
    else:
        yield well("settings", f"{home / 'settings.toml'}, if any, and the environment are valid.")
        yield server(read.server)
        yield from _guarded("search", lambda: [search(read.search)])
    try:
        if not (home / "journal.db").exists():
            yield well("journal", "There is none yet. The first grant or start makes it.")
            if not (settings and settings.upstreams.mcp_config):
                return
        journal = open_journal(home)
    except (JournalError, OSError) as error:
        yield failure("journal", str(error), RESTORE)
        return
    with closing(journal):
        yield from _guarded("journal", lambda: [record(journal)])
        if settings:
            yield from _guarded("upstreams", lambda: upstream_servers(journal))
        yield from _guarded("missions", lambda: needs(journal))


def _guarded(check: str, look: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from look()
    except (InputError, JournalError, OSError, ValueError, LookupError) as error:
        yield failure(check, str(error), "Correct that, and run `librarian doctor` again.")
