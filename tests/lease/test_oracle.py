"""`decide` against Cedar, which is given the lease as policies and folders as a hierarchy."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath

import cedarpy

from fractal_librarian.lease.decision import Claim, Request, decide
from fractal_librarian.lease.mission_state import Standing, State
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease
from fractal_librarian.lease.volumes import Survey

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NAMES = ["files.read", "files.write", "filesx.read", "shell.run", "mission.status", "jobs.cancel"]
PATTERNS = [*NAMES, "*", "files.*", "*.read", "mission.*", "jobs.c*", "m*"]
DESK = ["mission", "mentor", "jobs", "results", "forge"]

# In order of precedence: what each policy means for the reply, and when it forbids.
FORBIDDEN = {
    "stopped ended": "!{desk} && principal.ended",
    "stopped expires_in": "!{desk} && principal.seconds_left <= 0",
    "stopped stop": "!{desk} && principal.latched",
    "denied deny": "{deny}",
    "denied allow": "!({desk} || {allow} || {ask})",
    "invalid contract": "!context.well_formed",
    "denied bind": "context.unbound",
    "stopped stop (volume)": "!{desk} && context.unplugged && principal.minds_hardware",
    "stopped roots": "{stray} && principal.minds_strays",
    "denied roots": "{stray}",
    "denied sources": '{writes} && resource in Zone::"sources"',
    "denied audit": '{writes} && resource in Zone::"audit"',
    "denied destinations": 'action == Action::"write" && resource in Zone::"destinations"',
    "denied sources (above)": 'action == Action::"write" && Kept::"all" in resource',
    "stopped budget": "!{desk} && principal has budget && principal.calls >= principal.budget",
    "waiting ask": "{ask} && !principal.approved.contains(context.call)",
}
STRAY = """(resource is Path && (resource in Zone::"state" ||
    !(resource in [Zone::"sources", Zone::"destinations", Zone::"workspaces"])))"""


def policies(lease):
    def like(patterns):
        return "(" + " || ".join(["false", *(f'context.name like "{p}"' for p in patterns)]) + ")"

    desk = like(f"{family}.*" for family in DESK)

    def restricts(patterns):
        naming_the_desk = [p for p in patterns if p.split(".")[0] in DESK]
        return f"(if {desk} then {like(naming_the_desk)} else {like(patterns)})"

    terms = {
        "desk": desk,
        "allow": like(lease.allow),
        "ask": restricts(lease.ask),
        "deny": restricts(lease.deny),
        "stray": STRAY,
        "writes": 'action != Action::"read"',
    }
    forbids = (
        f"forbid(principal, action, resource) when {{ {when.format(**terms)} }};"
        for when in FORBIDDEN.values()
    )
    return cedarpy.PolicySet.from_str("\n".join([*forbids, "permit(principal, action, resource);"]))


def entities(lease, standing, request):
    def uid(kind, name):
        return {"type": kind, "id": str(name)}

    zones = {key: getattr(lease, key) for key in ("sources", "destinations", "workspaces")}
    zones["state"] = standing.private
    named = [*lease.roots, *standing.private, *(claim.real for claim in request.claims)]
    found = []
    for path in {p for name in named for p in (PurePosixPath(name), *PurePosixPath(name).parents)}:
        parents = [uid("Path", above) for above in path.parents[:1]]
        parents += [uid("Zone", zone) for zone, roots in zones.items() if str(path) in roots]
        if path.name == "_audit" and any(str(above) in lease.roots for above in path.parents):
            parents.append(uid("Zone", "audit"))
        found.append({"uid": uid("Path", path), "attrs": {}, "parents": parents})
    kept = [uid("Path", p) for p in (*lease.sources, *lease.destinations, *standing.private)]
    mission = {
        "ended": standing.ended is not None,
        "seconds_left": int((standing.expires_at - request.now).total_seconds()),
        "latched": bool(standing.stops),
        "calls": standing.calls,
        "approved": list(standing.approved),
        "minds_hardware": lease.stop.missing_hardware,
        "minds_strays": lease.stop.out_of_scope_path,
    } | ({} if lease.budget.calls is None else {"budget": lease.budget.calls})
    found.append({"uid": uid("Kept", "all"), "attrs": {}, "parents": kept})
    found.append({"uid": uid("Mission", "m"), "attrs": mission, "parents": []})
    return json.dumps(found)


def objections(rules, lease, standing, request):
    """For each path of the call, the rank of the first policy that forbids it."""
    context = {
        "name": request.name,
        "call": request.fingerprint,
        "well_formed": request.well_formed,
        "unbound": bool(request.unbound),
        "unplugged": bool(request.roots.absent),
    }
    uses = [(claim.access, f'Path::"{claim.real}"') for claim in request.claims]
    questions = [
        {"principal": 'Mission::"m"', "action": f'Action::"{a}"', "resource": r, "context": context}
        for a, r in uses or [("read", 'Nothing::""')]
    ]
    answers = cedarpy.is_authorized_batch(questions, rules, entities(lease, standing, request))
    assert not any(answer.diagnostics.errors for answer in answers)
    return [
        min(int(reason.removeprefix("policy")) for reason in answer.diagnostics.reasons)
        for answer in answers
        if not answer.allowed
    ]


def any_path(dice, top="", depths=(1, 2, 2, 3)):
    names = dice.choices(["a", "ab", "b", "_audit"], [4, 3, 3, 1], k=dice.choice(depths))
    return "/".join([top.rstrip("/"), *names]) or "/"


def any_lease(dice):
    return Lease(
        name="n",
        goal="g",
        sources=[any_path(dice) for _ in range(dice.randint(0, 2))],
        destinations=[any_path(dice) for _ in range(dice.randint(0, 2))],
        workspaces=[any_path(dice, depths=(0, 1, 1, 2))],
        allow=dice.sample(PATTERNS, 5),
        ask=dice.sample(PATTERNS, dice.randint(0, 2)),
        deny=dice.sample(PATTERNS, dice.randint(0, 1)),
        budget={"calls": dice.choice([None, 0, 3, 3])},
        stop={"out_of_scope_path": dice.random() < 0.5, "missing_hardware": dice.random() < 0.7},
    )


def any_call(dice, lease):
    def seldom(value, otherwise):
        return value if dice.random() < 0.05 else otherwise

    standing = Standing(
        expires_at=NOW + timedelta(seconds=seldom(dice.choice([-1, 0]), 1)),
        private=(any_path(dice, depths=(2, 3)),),
        ended=seldom(dice.choice([State.REVOKED, State.COMPLETE]), None),
        stops=seldom((Stop(kind=StopKind.LOOP, what="A loop."),), ()),
        calls=dice.randint(0, 4),
        approved=dice.choice([(), ("this",), ("another",)]),
    )
    tops = dice.choices(["", *lease.roots, *lease.roots], k=dice.choice([0, 1, 1, 1, 2, 3]))
    reals = [any_path(dice, top, (0, 1, 2)) for top in tops]
    return standing, Request(
        dice.choice(NAMES),
        NOW,
        fingerprint="this",
        claims=tuple(Claim("as typed", real, dice.choice(list(Access))) for real in reals),
        unbound=seldom(("query",), ()),
        well_formed=seldom(False, True),
        roots=Survey(absent=seldom(lease.roots[:1], ())),
    )


def test_the_decision_agrees_with_cedar(record_property):
    dice, meanings, reached = random.Random(4), list(FORBIDDEN), Counter()
    on_paths = range(meanings.index("denied roots"), meanings.index("stopped budget"))
    for _ in range(150):
        lease = any_lease(dice)
        rules = policies(lease)
        for _ in range(20):
            standing, request = any_call(dice, lease)
            ranks = objections(rules, lease, standing, request)
            if ranks and min(ranks) in on_paths:  # among denied paths, the first one is named
                ranks = [next(rank for rank in ranks if rank in on_paths)]
            expected = meanings[min(ranks)] if ranks else "ok allow"
            decision = decide(lease, standing, request)
            assert [decision.status, decision.rule] == expected.split()[:2], (lease, request)
            reached[expected] += 1
    record_property("reached", dict(reached))
    assert all(reached[meaning] >= 10 for meaning in (*meanings, "ok allow")), reached
