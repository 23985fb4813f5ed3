from datetime import UTC, datetime, timedelta

import pytest

from fractal_librarian.lease.decision import PathAccess, Request, decide
from fractal_librarian.lease.mission_state import MissionState, MissionStatus
from fractal_librarian.lease.terms import Access, Lease

NOW = datetime(2030, 1, 1, tzinfo=UTC)
STANDING = MissionState(expires_at=NOW + timedelta(days=1), private=("/w/state",))
LEASE = Lease(
    name="n",
    goal="g",
    sources=["/s", "/w/in/s"],
    destinations=["/d"],
    workspaces=["/w"],
    allow=["files.*"],
    ask=["files.hash", "files.read"],
    deny=["files.read"],
    budget={"calls": 5},
)


def decision(name="files.stat", accesses=(), lease=LEASE, now=NOW, **state):
    request = Request(name, now, fingerprint="f", accesses=accesses)
    decision = decide(lease, STANDING.but(**state), request)
    return decision.status, decision.rule


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("files.stat", ("ok", "allow")),
        ("files.hash", ("waiting", "ask")),
        ("files.read", ("denied", "deny")),
        ("shell.run", ("denied", "allow")),
        ("mission.status", ("ok", "allow")),
    ],
)
def test_deny_beats_ask_beats_allow(name, expected):
    assert decision(name) == expected


@pytest.mark.parametrize(
    ("path", "read", "create", "write"),
    [
        ("/s/a", "ok", "denied", "denied"),
        ("/d/a", "ok", "ok", "denied"),
        ("/w/a", "ok", "ok", "ok"),
        ("/w/in/s/a", "ok", "denied", "denied"),
        ("/w/in", "ok", "ok", "denied"),
        ("/d/x/_Audit./a", "ok", "denied", "denied"),
        ("/w/state/journal.db", "stopped", "stopped", "stopped"),
        ("/s2/a", "stopped", "stopped", "stopped"),
    ],
)
def test_each_zone_allows_its_own_access(path, read, create, write):
    seen = [decision(accesses=(PathAccess(path, path, access),))[0] for access in Access]
    assert seen == [read, create, write]


def test_budget_expiry_and_ending_stop_work_but_not_always_allowed_calls():
    for change in (
        {"calls": 5},
        {"now": NOW + timedelta(days=1)},
        {"ended": MissionStatus.REVOKED},
    ):
        assert decision(**change)[0] == "stopped"
        assert decision("mission.status", **change)[0] == "ok"


def test_only_a_pattern_that_names_an_always_allowed_capability_limits_it():
    assert decision("jobs.status", lease=LEASE.but(deny=("*",)))[0] == "ok"
    assert decision("mission.complete", lease=LEASE.but(ask=("mission.c*",)))[0] == "waiting"
