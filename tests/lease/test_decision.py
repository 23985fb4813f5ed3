from datetime import UTC, datetime, timedelta

import pytest

from fractal_librarian.lease.decision import Claim, Request, decide
from fractal_librarian.lease.mission_state import Standing, State
from fractal_librarian.lease.terms import Access, Lease

NOW = datetime(2030, 1, 1, tzinfo=UTC)
STANDING = Standing(expires_at=NOW + timedelta(days=1), private=("/w/state",))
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


def verdict(name="files.stat", claims=(), lease=LEASE, now=NOW, **standing):
    request = Request(name, now, fingerprint="f", claims=claims)
    decision = decide(lease, STANDING.but(**standing), request)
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
    assert verdict(name) == expected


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
    seen = [verdict(claims=(Claim(path, path, access),))[0] for access in Access]
    assert seen == [read, create, write]


def test_budget_expiry_and_ending_stop_work_but_not_the_desk():
    for change in ({"calls": 5}, {"now": NOW + timedelta(days=1)}, {"ended": State.REVOKED}):
        assert verdict(**change)[0] == "stopped"
        assert verdict("mission.status", **change)[0] == "ok"


def test_only_a_pattern_that_names_the_desk_reaches_it():
    assert verdict("jobs.status", lease=LEASE.but(deny=("*",)))[0] == "ok"
    assert verdict("mission.complete", lease=LEASE.but(ask=("mission.c*",)))[0] == "waiting"
