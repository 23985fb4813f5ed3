"""Checks what runs: the server, confinement, search and upstream servers."""

import os
from collections.abc import Iterator
from pathlib import Path

import httpx2

from fractal_librarian.broker.search import models
from fractal_librarian.capabilities.upstreams.health import health_of
from fractal_librarian.capabilities.upstreams.listings import Shelf
from fractal_librarian.journal import Journal
from fractal_librarian.lease.confinement import Mechanism, probe
from fractal_librarian.service import upstreams
from fractal_librarian.service.doctor.findings import Finding, failure, warning, well
from fractal_librarian.service.searching import search_in_force
from fractal_librarian.service.settings import Search, Server
from fractal_librarian.service.web.server import url_at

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
    if in_force.semantic or settings.model == models.NO_MODEL:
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
