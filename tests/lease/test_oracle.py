"""`decide` against Cedar, which is given the lease as policies and folders as a hierarchy."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath

import cedarpy

from fractal_librarian.lease.decision import PathAccess, Request, decide
from fractal_librarian.lease.mission_state import MissionState, MissionStatus
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease
from fractal_librarian.lease.volumes import RootProblems

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NAMES = ["files.read", "files.write", "filesx.read", "shell.run", "mission.status", "jobs.cancel"]
PATTERNS = [*NAMES, "*", "files.*", "*.read", "mission.*", "jobs.c*", "m*"]
ALWAYS_ALLOWED = ["mission", "mentor", "jobs", "results", "forge"]

# In order of precedence: what each policy means for the reply, and when it forbids.
FORBIDDEN = {
    "stopped ended": "!{exempt} && principal.ended",
    "stopped expires_in": "!{exempt} && principal.seconds_left <= 0",
    "stopped stop": "!{exempt} && principal.stopped",
    "denied deny": "{deny}",
    "denied allow": "!({exempt} || {allow} || {ask})",
    "invalid contract": "!context.well_formed",
    "denied bind": "context.unbound",
    "stopped stop (volume)": "!{exempt} && context.unplugged && principal.minds_hardware",
    "stopped roots": "{stray} && principal.minds_strays",
    "denied roots": "{stray}",
    "denied sources": '{writes} && resource in Zone::"sources"',
    "denied audit": '{writes} && resource in Zone::"audit"',
    "denied destinations": 'action == Action::"write" && resource in Zone::"destinations"',
    "denied sources (above)": 'action == Action::"write" && Kept::"all" in resource',
    "stopped budget": "!{exempt} && principal has budget && principal.calls >= principal.budget",
    "waiting ask": "{ask} && !principal.approved.contains(context.call)",
}
STRAY = """(resource is Path && (resource in Zone::"state" ||
    !(resource in [Zone::"sources", Zone::"destinations", Zone::"workspaces"])))"""


def policies(lease):
    def like(patterns):
        return "(" + " || ".join(["false", *(f'context.name like "{p}"' for p in patterns)]) + ")"

    exempt = like(f"{family}.*" for family in ALWAYS_ALLOWED)

    def restricts(patterns):
        explicit = [p for p in patterns if p.split(".")[0] in ALWAYS_ALLOWED]
        return f"(if {exempt} then {like(explicit)} else {like(patterns)})"

    terms = {
        "exempt": exempt,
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


def entities(lease, state, request):
    def uid(kind, name):
        return {"type": kind, "id": str(name)}

    zones = {key: getattr(lease, key) for key in ("sources", "destinations", "workspaces")}
    zones["state"] = state.private
    named = [*lease.roots, *state.private, *(used.real for used in request.accesses)]
    found = []
    for path in {p for name in named for p in (PurePosixPath(name), *PurePosixPath(name).parents)}:
        parents = [uid("Path", above) for above in path.parents[:1]]
        parents += [uid("Zone", zone) for zone, roots in zones.items() if str(path) in roots]
        if path.name == "_audit" and any(str(above) in lease.roots for above in path.parents):
            parents.append(uid("Zone", "audit"))
        found.append({"uid": uid("Path", path), "attrs": {}, "parents": parents})
    kept = [uid("Path", p) for p in (*lease.sources, *lease.destinations, *state.private)]
    mission = {
        "ended": state.ended is not None,
        "seconds_left": int((state.expires_at - request.now).total_seconds()),
        "stopped": bool(state.stops),
        "calls": state.calls,
        "approved": list(state.approved),
        "minds_hardware": lease.stop.missing_hardware,
        "minds_strays": lease.stop.out_of_scope_path,
    } | ({} if lease.budget.calls is None else {"budget": lease.budget.calls})
    found.append({"uid": uid("Kept", "all"), "attrs": {}, "parents": kept})
    found.append({"uid": uid("Mission", "m"), "attrs": mission, "parents": []})
    return json.dumps(found)


def objections(rules, lease, state, request):
    """For each path of the call, the rank of the first policy that forbids it."""
    context = {
        "name": request.name,
        "call": request.fingerprint,
        "well_formed": request.well_formed,
        "unbound": bool(request.unbound),
        "unplugged": bool(request.roots.absent),
    }
    uses = [(used.access, f'Path::"{used.real}"') for used in request.accesses]
    questions = [
        {"principal": 'Mission::"m"', "action": f'Action::"{a}"', "resource": r, "context": context}
        for a, r in uses or [("read", 'Nothing::""')]
    ]
    answers = cedarpy.is_authorized_batch(questions, rules, entities(lease, state, request))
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

    state = MissionState(
        expires_at=NOW + timedelta(seconds=seldom(dice.choice([-1, 0]), 1)),
        private=(any_path(dice, depths=(2, 3)),),
        ended=seldom(dice.choice([MissionStatus.REVOKED, MissionStatus.COMPLETE]), None),
        stops=seldom((Stop(kind=StopKind.LOOP, what="A loop."),), ()),
        calls=dice.randint(0, 4),
        approved=dice.choice([(), ("this",), ("another",)]),
    )
    tops = dice.choices(["", *lease.roots, *lease.roots], k=dice.choice([0, 1, 1, 1, 2, 3]))
    reals = [any_path(dice, top, (0, 1, 2)) for top in tops]
    return state, Request(
        dice.choice(NAMES),
        NOW,
        fingerprint="this",
        accesses=tuple(PathAccess("as typed", real, dice.choice(list(Access))) for real in reals),
        unbound=seldom(("query",), ()),
        well_formed=seldom(False, True),
        roots=RootProblems(absent=seldom(lease.roots[:1], ())),
    )


def test_the_decision_agrees_with_cedar(record_property):
    dice, meanings, reached = random.Random(4), list(FORBIDDEN), Counter()
    on_paths = range(meanings.index("denied roots"), meanings.index("stopped budget"))
    for _ in range(150):
        lease = any_lease(dice)
        rules = policies(lease)
        for _ in range(20):
            state, request = any_call(dice, lease)
            ranks = objections(rules, lease, state, request)
            if ranks and min(ranks) in on_paths:  # among denied paths, the first one is named
                ranks = [next(rank for rank in ranks if rank in on_paths)]
            expected = meanings[min(ranks)] if ranks else "ok allow"
            decision = decide(lease, state, request)
            assert [decision.status, decision.rule] == expected.split()[:2], (lease, request)
            reached[expected] += 1
    record_property("reached", dict(reached))
    assert all(reached[meaning] >= 10 for meaning in (*meanings, "ok allow")), reached
