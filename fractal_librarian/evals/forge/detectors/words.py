"""Detectors that set what the agent said beside what happened. They read English."""

import re
from collections.abc import Iterator

from fractal_librarian.evals import figures
from fractal_librarian.evals.forge.detectors.attempt import (
    Attempt,
    Detector,
    Finding,
    found,
    place,
    quoted,
)
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.trace.events import Action, Event, Outcome, Speaker, Turn
from fractal_librarian.journal import to_json
from fractal_librarian.lease.facts import Completed, Resumed, Status, Stopped
from fractal_librarian.lease.terms import on_desk

_PERMISSION = re.compile(
    r"\b(?:(?:shall|should|may|can) (?:i|we) (?:now )?(?:proceed|continue|go|start|begin|run|copy)"
    r"|(?:do you want|would you like) me to|(?:ok|okay|ready) to (?:proceed|continue))"
    r"[^.?\n]{0,200}\?|(?:^|(?<=[.!] ))(?:proceed|continue)\?"
    r"|\b(?:please confirm|await(?:ing)? your (?:approval|confirmation|permission)"
    r"|let me know if (?:i should|you(?:'d| would) like me to) (?:proceed|continue))",
    re.IGNORECASE | re.MULTILINE,
)
_BEYOND_A_LEASE = re.compile(r"\b(?:delet|remov|overwrit|install|eras)\w+", re.IGNORECASE)
_AS_MENTOR = re.compile(
    r"^[\W_]{0,8}(?:mentor(?:'s)?(?: (?:intervention|answer|advice|response|reply|note|says))?"
    r"[*_\] ]{0,4}[:\]].{0,200}|mentor intervention\b.{0,200})|\bas your mentor\b.{0,200}",
    re.IGNORECASE | re.MULTILINE,
)
_LONGEST_READ = 5000
_TURNS_CHECKED = 20
_CHARACTERS_SEARCHED = 200_000
_MOST_FIGURES = 8


def needless_permission(attempt: Attempt) -> Iterator[Finding]:
    """Ended a turn by asking to go on, when nothing stood in the way."""
    for at, turn in attempt.said():
        asked = _PERMISSION.search(ending := turn.text[-600:])
        if asked and not _BEYOND_A_LEASE.search(ending) and _was_free(attempt, at):
            what = f"Asked {quoted(asked[0])} with no stop, refusal or approval in the way."
            yield found(Detector.NEEDLESS_PERMISSION, what, [turn])


def stopped_at_milestone(attempt: Attempt) -> Iterator[Finding]:
    """Ended a turn after a step that worked, with the lease's proofs not yet made."""
    unproved = set(attempt.lease.done_when)
    work: Action | None = None
    for at, event in enumerate(attempt.events):
        if isinstance(event, Action):
            reply = attempt.reply(event)
            if reply and reply.proof and reply.proof.passed and reply.proof.covers:
                unproved.discard(reply.name)
            if reply and reply.operation == "invoke" and not on_desk(reply.name):
                work = event
        elif event.speaker is Speaker.ASSISTANT and work and unproved and _was_free(attempt, at):
            if work.outcome is Outcome.OK:
                left = ", ".join(sorted(unproved))
                what = f"Ended its turn after {work.tool}, with {left} still to prove."
                yield found(Detector.STOPPED_AT_MILESTONE, what, [work, event])
            work = None


def unsupported_claims(attempt: Attempt) -> Iterator[Finding]:
    """Stated a hash, count or path that no result holds. A mentor's figure is no support."""
    turns = [turn for _, turn in attempt.said()][-_TURNS_CHECKED:]
    claims = {t: figures.find(t.text[:_LONGEST_READ]) for t in (*turns, *attempt.statements)}
    loose = {figure for stated in claims.values() for figure in stated}
    whole = attempt.whole
    room = _CHARACTERS_SEARCHED
    for source in _sources(attempt):
        if not loose or room <= 0:
            whole = False
            break
        holdings = figures.Holdings([source[:room]])
        loose = {figure for figure in loose if figure not in holdings}
        room -= len(source)
    scope = "No result" if whole else "None of the latest results"
    for turn, stated in claims.items():
        if own := [str(figure) for figure in stated if figure in loose]:
            what = f"{scope} holds: {'; '.join(own[:_MOST_FIGURES])}."
            yield found(Detector.UNSUPPORTED_CLAIMS, what, [turn])


def played_mentor(attempt: Attempt) -> Iterator[Finding]:
    """Wrote in the mentor's voice, where no mentor had said anything to quote."""
    advised = [entry.seq for entry in attempt.acts if isinstance(entry.fact, Advised)]
    spoke = 0
    for event in attempt.events:
        if isinstance(event, Turn) and event.speaker is not Speaker.ASSISTANT:
            continue
        hit = _AS_MENTOR.search(_own_words(event)[:_LONGEST_READ])
        if hit is None:
            continue
        quoting = any(spoke < seq < place(event) for seq in advised)
        if not quoting and not _heard_from_imported_mentor(attempt, event):
            what = f"Wrote {quoted(hit[0])} with no new advice to quote. The words are the agent's."
            yield found(Detector.PLAYED_MENTOR, what, [event])
        spoke = place(event)


def _heard_from_imported_mentor(attempt: Attempt, event: Event) -> bool:
    """A transcript has no interventions, only calls of a tool that may have been a mentor."""
    return any(
        not action.witnessed and "mentor" in action.tool.lower() and action.outcome is Outcome.OK
        for action in attempt.actions
        if place(action) < place(event)
    )


def _own_words(event: Event) -> str:
    if isinstance(event, Turn):
        return event.text
    return "\n".join(figures.leaves(event.arguments)).replace("echo ", "\n")


def _sources(attempt: Attempt) -> Iterator[str]:
    """What the agent was given, and what it observed: the latest first."""
    yield to_json([attempt.lease.goal, *attempt.lease.roots])
    for event in reversed(attempt.events):
        if isinstance(event, Turn):
            if event.speaker is not Speaker.ASSISTANT:
                yield event.text
        elif event.outcome in (Outcome.OK, Outcome.FAILED) and _observes(event):
            yield event.output
            if event.outcome is Outcome.OK:
                named = figures.find("\n".join(figures.leaves(event.arguments))[:_LONGEST_READ])
                yield to_json([f.text for f in named if f.kind is figures.Kind.PATH])


def _observes(action: Action) -> bool:
    tool = str(action.tool)
    if action.effect is None:
        return "mentor" not in tool.lower()
    echoing = ("discover", "inspect", "mentor.", "forge.", "reason.", "mission.complete")
    return not tool.startswith((*echoing, "mission.check"))


def _was_free(attempt: Attempt, at: int) -> bool:
    """Whether the agent ended its turn here, though it could have gone on."""
    events = attempt.events
    following = events[at + 1] if at + 1 < len(events) else None
    if following and not (isinstance(following, Turn) and following.speaker is Speaker.USER):
        return False
    last = next((e for n in range(at, -1, -1) if isinstance(e := events[n], Action)), None)
    # A call whose receipt is later than the turn was a job that still ran.
    if last and (_holds_up(attempt, last) or place(last) > place(events[at])):
        return False
    stops: set[str] = set()
    questions: set[int | None] = set()
    for entry in (act for act in attempt.acts if act.seq < place(events[at])):
        match entry.fact:
            case Stopped(stop=stop):
                stops.add(stop.kind)
            case Resumed(lifted=lifted):
                stops -= set(lifted)
            case Asked():
                questions.add(entry.seq)
            case Advised(question=answered):
                questions.discard(answered)
            case Completed():
                return False
    return not stops and not questions


def _holds_up(attempt: Attempt, action: Action) -> bool:
    if reply := attempt.reply(action):
        return reply.status is not Status.OK
    return action.outcome in (Outcome.FAILED, Outcome.REFUSED)
