"""`lease learn`: the narrowest lease under which some past missions would have worked.

The newest mission's lease is the starting point, so every term that is not learnt is carried over.
What is learnt: the capabilities, the roots that were used, a limit on each capability that changes
things, and a rule for each argument (see `inference.py`). A learnt rule is never wider than the
rule that the newest mission had. At the end the calls are replayed, and any refusal is reported.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import within
from fractal_librarian.base.text import counted, listing
from fractal_librarian.base.toml import format_toml
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.journal import Json, Reader
from fractal_librarian.lease.argument_rules import (
    KEY,
    ArgumentRule,
    Bindings,
    Range,
    dotted,
    is_pattern,
)
from fractal_librarian.lease.file import as_typed
from fractal_librarian.lease.mission_state import MissionStatus
from fractal_librarian.lease.terms import (
    ROOT_KEYS,
    RUNTIME,
    Binding,
    Constraint,
    Lease,
    Permission,
    always_allowed,
)
from fractal_librarian.service.authoring.inference import Inference, SeenArgument, infer
from fractal_librarian.service.authoring.past_calls import (
    PastCall,
    PastMission,
    paths_used,
    read_past,
    replay,
)

_MAX_CITED = 3
_UNFINISHED = (
    MissionStatus.STOPPED,
    MissionStatus.EXPIRED,
    MissionStatus.GIVEN_UP,
    MissionStatus.REVOKED,
)

Comments = dict[tuple[str, ...], str]


@dataclass(frozen=True)
class LearntLease:
    text: str
    warnings: list[str]
    """These also head the text."""


def learn(reader: Reader, catalogue: Catalogue, names: Sequence[str]) -> LearntLease:
    """Return the lease as commented TOML. Raise InputError if the missions ran nothing."""
    found = {past.mission.id: past for past in (read_past(reader, name) for name in names)}
    pasts = sorted(found.values(), key=lambda past: past.mission.grant.seq)
    missions = listing([past.mission.id for past in pasts])
    by_tool: dict[str, list[PastCall]] = {}
    for call in (call for past in pasts for call in past.calls if call.fact.charged):
        by_tool.setdefault(call.fact.name, []).append(call)
    known = catalogue.under(pasts[-1].mission.lease)
    warnings = list(_gaps(by_tool, known))
    by_tool = {t: calls for t, calls in by_tool.items() if any(map(_has_arguments, calls))}
    if not by_tool:
        cause = " ".join(warnings) or "No call that needs a lease ran there."
        raise InputError(f"Nothing can be learnt from {missions}. {cause} Run the job once more.")
    warnings += _unfinished(pasts)
    lease, comments = _narrow(pasts, by_tool, known)
    for past in pasts:
        if refused := replay(lease, catalogue, past).refused:
            warnings.append(
                f"This lease would refuse {counted(len(refused), 'call')} of {past.mission.id}, "
                f"such as {refused[0].receipt}: {refused[0].reason}"
            )
    heading = [
        f"Learnt from {missions}. Read it before you grant it: it allows all that they did.",
        f"To test an edit: librarian lease check FILE --against {pasts[-1].mission.id}",
        *(f"Warning: {warning}" for warning in warnings),
    ]
    return LearntLease(_as_toml(lease, comments, heading), warnings)


def _has_arguments(call: PastCall) -> bool:
    return call.arguments is not None


def _unfinished(pasts: list[PastMission]) -> Iterator[str]:
    now = datetime.now(UTC)
    for mission in (past.mission for past in pasts):
        if mission.state.status(now) in _UNFINISHED:
            yield (
                f"{mission.id} is {mission.status_text(now)}, not complete, "
                "so this lease may lack calls that the job needs."
            )


def _gaps(by_tool: dict[str, list[PastCall]], catalogue: Catalogue) -> Iterator[str]:
    for tool, calls in by_tool.items():
        if erased := [call.receipt for call in calls if not _has_arguments(call)]:
            result = (
                "it is left out" if len(erased) == len(calls) else "its rules may be too narrow"
            )
            cause = f"The arguments of {tool} in {_cite(erased)} were erased or too long to store"
            yield f"{cause}, so {result}."
        if _only_named(calls):
            yield f"A runtime's own tool counted as {tool}, so its arguments keep their old rules."
        elif not (tool.startswith(RUNTIME) or catalogue.get(tool)):
            yield f"{tool} is no longer listed here, so its rules come from the values alone."


def _only_named(calls: list[PastCall]) -> bool:
    """Whether the hook cleared a call as one of our capabilities, whose arguments differ."""
    return any(call.fact.runtime and not call.fact.name.startswith(RUNTIME) for call in calls)


def _narrow(
    pasts: list[PastMission], by_tool: dict[str, list[PastCall]], catalogue: Catalogue
) -> tuple[Lease, Comments]:
    old = pasts[-1].mission.lease
    tools = sorted({*by_tool, *filter(old.offers, old.done_when)})
    asked = [tool for tool in tools if old.permission(tool) is Permission.ASK]
    comments: Comments = {("allow",): "the capabilities that ran"}
    bind = {tools: rules for tools, rules in old.bind.items() if always_allowed(tools)}
    calls_of = {p: n for p, n in old.budget.calls_of.items() if _matches_any(p, tools)}
    for tool in tools:
        calls = by_tool.get(tool, [])
        rules = dict(_rules_for(tool, calls, old, catalogue))
        bind |= {tool: {place: rule for place, (rule, _) in rules.items()}} if rules else {}
        comments |= {("bind", tool, place): why for place, (_, why) in rules.items()}
        if counts := Counter(call.mission for call in calls if call.fact.changes):
            ((mission, calls_of[tool]),) = counts.most_common(1)
            comments["budget", "calls_of", tool] = f"may change things; as often as in {mission}"
    lease = old.but(
        **_roots_used(pasts, catalogue),
        allow=tuple(tool for tool in tools if tool not in asked),
        ask=(*asked, *filter(always_allowed, old.ask)),
        budget=old.budget.but(calls_of=calls_of),
        bind=bind,
        effects={p: effect for p, effect in old.effects.items() if _matches_any(p, tools)},
    )
    return lease, comments


def _matches_any(pattern: str, tools: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for tool in tools)


def _roots_used(pasts: list[PastMission], catalogue: Catalogue) -> dict[str, tuple[str, ...]]:
    """Drop the roots that no call used. One inside another root stays, since it protects files."""
    lease = pasts[-1].mission.lease
    paths = {path for past in pasts for path in paths_used(catalogue, past)}
    if lease.done_when or None in paths:
        return {}

    def is_needed(root: str) -> bool:
        nested = any(within(root, other) for other in lease.roots if other != root)
        used = any(within(path, root) or within(root, path) for path in paths if path)
        return nested or used

    return {key: tuple(filter(is_needed, getattr(lease, key))) for key in ROOT_KEYS}


def _rules_for(
    tool: str, calls: list[PastCall], old: Lease, catalogue: Catalogue
) -> Iterator[tuple[str, tuple[Binding, str]]]:
    """Yield each argument's rule and its origin. A later rule replaces an earlier one."""
    bindings, listed = Bindings(old, tool), catalogue.get(tool)
    shape = SchemaShape.of(listed.input_schema if listed else {})
    for rule in bindings.restrictive:
        if not (listed and rule.exact) or shape.types_at(rule.argument):
            yield rule.argument, _carried_over(old, rule)
    if _only_named(calls):
        return
    seen: dict[str, SeenArgument] = {}
    top = SeenArgument("", shape)
    for call in calls:
        if (given := call.arguments) is not None:
            _observe(seen, call, top, given["input"] if call.fact.runtime else given)
    changes = any(call.fact.changes for call in calls)
    paths = listed.path_arguments if listed else {}
    for place, argument in seen.items():
        # A key that the agent chose must not become a pattern.
        if argument.objects or is_pattern(place) or not (changes or argument.values):
            continue
        was = bindings.of(place) if argument.may_be_text else bindings.named(place)
        is_path = place in paths or bool(was and was.access)
        learnt = infer(argument, changes=changes, is_path=is_path)
        if chosen := _no_wider(learnt, argument, was, old):
            yield place, chosen


def _no_wider(
    learnt: Inference, argument: SeenArgument, was: ArgumentRule | None, old: Lease
) -> tuple[Binding, str] | None:
    """Combine a learnt limit with the rule that the argument had, so that neither is lost."""
    limit = learnt.limit
    why = f"{learnt.reason}, in {_cite(argument.receipts)}" if argument.values else learnt.reason
    if limit and was and isinstance(was.limit, Range) and limit.max is not None:
        return _within(limit, was.limit).but(optional=argument.optional), why
    if was and was.limit and not (limit and (limit.one_of is not None or limit.sha256)):
        return _carried_over(old, was)
    if limit is None:
        return ("text", why) if argument.may_be_text else None
    if argument.values:
        limit = limit.but(optional=argument.optional, path=was.access if was else None)
    return _shortest(limit), why


def _carried_over(old: Lease, rule: ArgumentRule) -> tuple[Binding, str]:
    return old.bind[rule.tools][rule.argument], "from the mission's own lease"


def _within(limit: Constraint, old: Range) -> Constraint:
    lowest = max(n for n in (limit.min, old.lowest) if n is not None)
    highest = min(n for n in (limit.max, old.highest) if n is not None)
    return limit.but(min=min(lowest, highest), max=highest)


def _shortest(limit: Constraint) -> Binding:
    """Write a plain list where that means the same. A plain list ignores surrounding spaces."""
    values = limit.one_of
    if values is None or limit.optional or limit.path:
        return limit
    return limit if any(isinstance(v, str) and v != v.strip() for v in values) else values


def _observe(
    seen: dict[str, SeenArgument], call: PastCall, argument: SeenArgument, value: object
) -> None:
    """Record a value and everything in it. An omitted field counts as its default."""
    if isinstance(value, list):
        for item in value:
            _observe(seen, call, argument, item)
    elif isinstance(value, dict):
        argument.objects += 1
        shape = argument.shape
        open_keys = [KEY] if shape.is_open(KEY, nested=bool(argument.place)) else []
        for key in dict.fromkeys((*shape.declared, *value, *open_keys)):
            place = dotted(argument.place, key)
            inner = seen.setdefault(
                place, SeenArgument(place, shape.field(key).of_items(), argument)
            )
            given = shape.field(key).default if value.get(key) is None else value[key]
            inner.given += given is not None and "." not in key
            _observe(seen, call, inner, given)
    elif isinstance(value, str | int | float):
        argument.values.setdefault(call.mission, []).append(value)
        argument.receipts.append(call.receipt)


def _cite(receipts: list[str]) -> str:
    distinct = list(dict.fromkeys(receipts))
    more = [f"{len(distinct) - _MAX_CITED} more"] if distinct[_MAX_CITED:] else []
    return listing(distinct[:_MAX_CITED] + more)


def _as_toml(lease: Lease, comments: Comments, heading: list[str]) -> str:
    terms: Json = lease.model_dump(mode="json", exclude_defaults=True)
    terms |= {key: list(map(as_typed, terms[key])) for key in ROOT_KEYS if key in terms}
    return format_toml(terms, comments, heading)
