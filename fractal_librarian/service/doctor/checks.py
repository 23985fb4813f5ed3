"""The checks behind `librarian doctor`. Every warning and failure comes with a fix.

`run_checks` covers the state folder, confinement, settings, server, search, journal, upstream
servers, missions that need the operator, and undelivered notices.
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

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import format_size
from fractal_librarian.base.text import counted
from fractal_librarian.broker import lease_validation
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.search import model_files
from fractal_librarian.journal import Journal, JournalError, Json, verify
from fractal_librarian.lab.runner.record import RunLaunched
from fractal_librarian.lab.runner.unattended import abandoned
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.mission_state import missions
from fractal_librarian.lease.volumes import mounted_at
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.service import upstreams
from fractal_librarian.service.serving import search_mode
from fractal_librarian.service.settings import (
    SearchSettings,
    ServerSettings,
    WebhookSettings,
    read_settings,
    url_at,
)
from fractal_librarian.service.webhook import undelivered
from fractal_librarian.service.wiring import load_catalogue, open_journal
from fractal_librarian.upstreams.health import health_of
from fractal_librarian.upstreams.listings import ListingCache

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_FIX = (
    "Install bubblewrap, unset LIBRARIAN_CONFINEMENT, and give bwrap an AppArmor profile: "
    "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)


RESTORE = "If it is damaged, restore a backup as docs/operating.md says."

_MOVE_FOLDER = "Stop the server, move the folder to a local disk, and set LIBRARIAN_HOME to it."
_NETWORK_FILESYSTEMS = {
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "9p",
    "ceph",
    "afs",
    "fuse.sshfs",
    "fuse.rclone",
}
_MIN_FREE_BYTES, _LOW_FREE_BYTES = 50 * 10**6, 10**9
_MAX_ENTRIES_VERIFIED = 50_000
_MAX_NAMED = 10


class DoctorVerdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"


@dataclass(frozen=True)
class DoctorFinding:
    check: str
    verdict: DoctorVerdict
    found: str
    fix: str | None = None

    def as_json(self) -> Json:
        return {"check": self.check, "verdict": self.verdict, "found": self.found, "mend": self.fix}


def passed(check: str, found: str) -> DoctorFinding:
    return DoctorFinding(check, DoctorVerdict.OK, found)


def warning(check: str, found: str, fix: str) -> DoctorFinding:
    return DoctorFinding(check, DoctorVerdict.WARNING, found, fix)


def failure(check: str, found: str, fix: str) -> DoctorFinding:
    return DoctorFinding(check, DoctorVerdict.FAILURE, found, fix)


def server(settings: ServerSettings) -> DoctorFinding:
    url = os.environ.get("LIBRARIAN_URL", "").rstrip("/") or url_at(settings.host, settings.port)
    try:
        health = httpx2.get(f"{url}/healthz", timeout=5, trust_env=False).json()
    except httpx2.ConnectError:
        fix = "Run `librarian serve`. If it runs elsewhere, set LIBRARIAN_URL."
        return warning("server", f"No server answers at {url}.", fix)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        health = None
    if isinstance(health, dict) and "indexing" in health:
        if health.get("ok") is True:
            return passed("server", f"A librarian answers at {url}.")
        message = f"The librarian at {url} cannot record calls. {health.get('error', '')}"
        return failure(
            "server", message, "Free space on its state folder's disk, and read its log."
        )
    fix = "Restart the server. If another program has the port, change port under [server]."
    return failure("server", f"{url} is not a librarian server.", fix)


def confinement(apparmor_switch: Path = _APPARMOR_SWITCH) -> DoctorFinding:
    level = probe()
    if level.mechanism is Mechanism.BUBBLEWRAP:
        return passed("confinement", "Bubblewrap confines programs.")
    message = "Only Landlock confines programs."
    if level.mechanism is Mechanism.NONE:
        message = "None: shell.run is refused, and upstream servers run unconfined."
    fix = "On Linux, install bubblewrap, allow user namespaces, and unset LIBRARIAN_CONFINEMENT."
    if apparmor_switch.exists() and apparmor_switch.read_text().strip() == "1":
        message += " AppArmor restricts user namespaces here, and bubblewrap needs them."
        fix = _APPARMOR_FIX
    return warning("confinement", " ".join([message, *level.passed_over, *level.gaps]), fix)


def search(settings: SearchSettings) -> DoctorFinding:
    mode = search_mode(settings)
    if mode.semantic or settings.model == model_files.NO_MODEL:
        return passed("search", str(mode))
    fix = 'Do that to enable search by meaning, or set model = "none" under [search].'
    return warning("search", str(mode), fix)


def upstream_servers(journal: Journal) -> Iterator[DoctorFinding]:
    home = journal.path.parent
    file = upstreams.file_in_use(home)
    if not (found := upstreams.checked(journal, file) if file else []):
        yield passed("upstreams", "None are configured.")
    for upstream in found:
        health = health_of(upstream, ListingCache(home), checked=True)
        name = health.name
        if health.fault:
            fix = f"Correct or disable its entry in {file}, then run `librarian upstreams`."
            yield failure("upstreams", f"{name}: {health.fault}", fix)
        elif health.held:
            fix = f"Read them with `librarian upstreams`, then: librarian upstreams accept {name}"
            yield warning("upstreams", f"{name} has new or changed tools, which are held.", fix)
        else:
            yield passed("upstreams", f"{name} is {health.state}. Tools available: {health.tools}.")


def folder(home: Path) -> list[DoctorFinding]:
    existing = next(path for path in (home, *home.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        fix = "Run as its owner, or set LIBRARIAN_HOME to a folder of your own."
        return [failure("state", f"{existing} is not a folder that this account can write.", fix)]
    found, free = [], shutil.disk_usage(existing).free
    if existing == home and home.stat().st_mode & 0o077:
        report = failure if home.stat().st_mode & 0o002 else warning
        fix = f"chmod 700 {shlex.quote(str(home))}"
        found.append(report("state", f"{home} is open to other accounts.", fix))
    if free < _LOW_FREE_BYTES:
        fix = "Free some space: nothing runs once the journal cannot be written."
        report = failure if free < _MIN_FREE_BYTES else warning
        found.append(report("state", f"Only {format_size(free)} is free at {home}.", fix))
    if (kind := mounted_at(str(existing))[0]) in _NETWORK_FILESYSTEMS:
        message = f"{home} is on a network filesystem ({kind}), where the journal can be corrupted."
        found.append(failure("state", message, _MOVE_FOLDER))
    elif kind == "tmpfs":
        found.append(
            warning("state", f"{home} is in memory, and a reboot erases it.", _MOVE_FOLDER)
        )
    return found or [passed("state", f"{home} has {format_size(free)} free.")]


def journal_integrity(journal: Journal) -> DoctorFinding:
    with journal.reading() as reader:
        entries = reader.head()[0]
    if entries > _MAX_ENTRIES_VERIFIED:
        message = f"It opens. To verify its {entries:,} entries, run `librarian journal verify`."
        return passed("journal", message)
    if problems := verify(journal).problems:
        fix = "`librarian journal verify --repair` rebuilds derived tables, and lists the rest."
        return failure("journal", f"It does not verify: {problems[0]}.", f"{fix} {RESTORE}")
    return passed("journal", f"{entries:,} entries verify.")


def blocked_missions(journal: Journal) -> list[DoctorFinding]:
    return list(_mission_warnings(journal)) or [
        passed("missions", "None are abandoned, stopped or waiting for approval.")
    ]


def notices(journal: Journal, webhook: WebhookSettings) -> Iterator[DoctorFinding]:
    if not webhook.url:
        with journal.reading() as reader:
            last = next(reader.entries(kinds=[RunLaunched], newest_first=True, limit=1), None)
        if last and isinstance(last.fact, RunLaunched) and last.fact.unattended:
            message = "None is set here, so nothing tells you when an unattended run fails."
            yield warning("webhook", message, "Set url under [webhook] in settings.toml.")
        else:
            yield passed("webhook", "None is configured.")
        return
    found = undelivered(journal, webhook)
    if found.waiting:
        named = [f"{n.entry.mission or n.entry.receipt} ({n.event})" for n in found.waiting]
        more = ", and more" if len(named) > _MAX_NAMED else ""
        message = f"{counted(len(named), 'notice')} not delivered: {', '.join(named[:_MAX_NAMED])}"
        fix = "Check the receiver and webhook.url. The server or the next run sends them."
        yield warning("webhook", f"{message}{more}.", fix)
    if found.refused:
        message = f"The receiver refused the last {counted(found.refused, 'notice')} as malformed."
        fix = "Check webhook.url. They are not sent again, so read `librarian lease list`."
        yield warning("webhook", message, fix)
    if not (found.waiting or found.refused):
        yield passed("webhook", "No notice is waiting.")


def run_checks(home: Path) -> Iterator[DoctorFinding]:
    """Yield every finding. A check is skipped if one that it depends on has failed."""
    yield from _guarded("state", lambda: folder(home))
    yield confinement()
    settings = None
    try:
        settings = read = read_settings(home)
    except (InputError, OSError) as error:
        yield failure("settings", str(error), "Correct that. The checks that need it were skipped.")
    else:
        yield passed(
            "settings", f"{home / 'settings.toml'}, if any, and the environment are valid."
        )
        yield server(read.server)
        yield from _guarded("search", lambda: [search(read.search)])
    try:
        if not (home / "journal.db").exists():
            yield passed("journal", "There is none yet. The first grant or start creates it.")
            if not (settings and settings.upstreams.mcp_config):
                return
        journal = open_journal(home)
    except (JournalError, OSError) as error:
        yield failure("journal", str(error), RESTORE)
        return
    with closing(journal):
        yield from _guarded("journal", lambda: [journal_integrity(journal)])
        if settings:
            yield from _guarded("upstreams", lambda: upstream_servers(journal))
        yield from _guarded("missions", lambda: blocked_missions(journal))
        if settings:
            yield from _guarded("webhook", lambda: notices(journal, read.webhook))


def _mission_warnings(journal: Journal) -> Iterator[DoctorFinding]:
    for name, killed in list(abandoned(journal)):
        revoke = f"librarian lease revoke {name}"
        if killed:
            fix = f"The next `librarian run` ends and reports it. To end it now: {revoke}"
            yield warning("missions", f"{name} is abandoned: its unattended run was killed.", fix)
        else:
            fix = f"librarian run --resume {name}, or {revoke}"
            yield warning("missions", f"{name} is abandoned: it is open, but its run is gone.", fix)
    with journal.reading() as reader:
        live = [mission.id for mission in missions(reader) if not mission.state.ended]
    catalogue = load_catalogue() if live else Catalogue()
    for name in live:
        mission = load_current(journal, name)
        state = mission.state
        for problem in lease_validation.problems(mission.lease, catalogue):
            fix = f"librarian lease amend {name} --set KEY=VALUE"
            yield warning("missions", f"The lease of {name} cannot work: {problem}", fix)
        for stop in state.stops:
            yield warning("missions", f"{name} is stopped. {stop.what}", stop.explain(name)["how"])
        for call in state.waiting:
            fix = f"Read it with `librarian lease show {name}`. To let it run once: "
            fix += f"librarian lease approve {call.receipt}. To refuse it: "
            fix += f"librarian lease decline {call.receipt} --reason WHY"
            yield warning("missions", f"{name} waits for approval of {call.name}.", fix)


def _guarded(check: str, look: Callable[[], Iterable[DoctorFinding]]) -> Iterator[DoctorFinding]:
    try:
        yield from look()
    except (InputError, JournalError, OSError, ValueError, LookupError) as error:
        yield failure(check, str(error), "Correct that, and run `librarian doctor` again.")
