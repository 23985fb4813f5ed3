"""A scripted pupil and mentor that fill the sample console.

There are three attempts. The pupil makes a mistake, then applies its lesson, then no longer needs
the lesson. Between the last two, a review rejects the lesson, revises it, and ends in disagreement.
The scripts use only the interfaces that real pupils and mentors have.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fractal_librarian.client import Client, Reply
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import awards, lessons, ratings
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.advice import answer
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.evals.review import action_log, claim_actions, phases
from fractal_librarian.evals.review.action_log import Participant, ReviewAction
from fractal_librarian.evals.review.scales import ClaimStage
from fractal_librarian.journal import Journal
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.demo.photo_mission import DemoError, photo_lease

PUPIL = "sample-pupil"
MENTOR = "sample-mentor"


_REVISED = (
    "Inspect a capability before you first invoke it, and again after a refusal. "
    "Use only the arguments it names."
)
_LEASE = {
    "name": "sample-review",
    "goal": "Review one lesson.",
    "allow": ["review.*"],
    "pupil": "scripted reviewer",
    "model": "none (a script)",
}


_GOAL = "Sort copies of the photos by year and month."
_LESSON = "Inspect a capability before you first invoke it, and use only the arguments it names."


@dataclass
class ScriptedAttempt:
    journal: Journal
    mission: str
    client: Client
    _inspected: set[str] = field(default_factory=set)

    def use(self, name: str, /, **arguments: Any) -> Reply:
        """Invoke a capability, inspecting it first if this is its first use."""
        if name not in self._inspected:
            self.client.inspect(name)
            self._inspected.add(name)
        reply = self.client.wait(self.client.invoke(name, **arguments))
        if not reply.ok:
            raise DemoError(f"{name} answered {reply.status}: {reply.error['message']}")
        return reply

    def rate(self, dimension: str, mentor: str | None, own: str, reason: str, shown: Reply) -> None:
        """Record both ratings, each like "silver 2". If `mentor` is None, skip that one."""
        metal, quarter = own.split()
        self.use(
            "forge.rate",
            dimension=dimension,
            metal=metal,
            quarter=int(quarter),
            reason="A scripted self-rating.",
            receipts=[shown.receipt],
        )
        if mentor:
            self.rate_as_mentor(dimension, mentor, reason, shown)

    def rate_as_mentor(self, dimension: str, coordinate: str, reason: str, shown: Reply) -> None:
        metal, _, quarter = coordinate.partition(" ")
        ratings.rate(
            self.journal,
            self.mission,
            Dimension(dimension),
            coordinate_of(metal, int(quarter or 0)),
            reason=f"{reason} (Scripted.)",
            receipts=receipts(shown),
            by=MENTOR,
        )


def receipts(*replies: Reply) -> list[str]:
    return [reply.receipt for reply in replies if reply.receipt]


def review_lesson(journal: Journal, lesson: str) -> None:
    mission = operator_actions.grant(journal, Lease.model_validate(_LEASE)).mission
    person, machine = (
        Participant.person(MENTOR),
        Participant.machine(load_current(journal, mission)),
    )
    review = phases.ignite(journal, person, "A scripted review", lesson=lesson).review.id

    def play(*turns: tuple[Participant, ReviewAction]) -> None:
        for actor, act in turns:
            action_log.perform(journal, review, actor, act)

    grow = (person, phases.temper("Ready.")), (machine, phases.temper("Ready."))
    play(
        (person, phases.admit(mission)),
        (machine, phases.seed("A good lesson also says what to do when a call fails.")),
        (person, phases.heat("Here is the lesson.")),
        (person, claim_actions.assess(ClaimStage.OO, "It helped in one attempt. (Scripted.)")),
        *grow,
    )
    attack = claim_actions.record_test(
        "KO", "It ignores a contract that changes midway. (Scripted.)"
    )
    failed = action_log.perform(journal, review, machine, attack).review.claim
    assert failed is not None
    play(
        (person, claim_actions.assess(ClaimStage.NN, "The objection holds. (Scripted.)")),
        (person, phases.heat("Back to Feed.")),
        (person, claim_actions.strike(_REVISED)),
        (
            person,
            claim_actions.defend(failed.tests[-1].id, "Version 2 inspects again. (Scripted.)"),
        ),
        (person, claim_actions.assess(ClaimStage.OO, "It now covers a refusal. (Scripted.)")),
        *grow,
        (
            machine,
            claim_actions.record_test(
                "OKO", "Does it carry over? (Scripted.)", blocker="One pupil."
            ),
        ),
        (
            machine,
            claim_actions.assess(ClaimStage.OO, "One pupil is too few to go on. (Scripted.)"),
        ),
        (person, claim_actions.assess(ClaimStage.PP, "Later attempts will prove it. (Scripted.)")),
    )
    operator_actions.revoke(journal, mission)


@dataclass(frozen=True)
class MentoringStory:
    journal: Journal
    url: str
    source: Path
    archives: Path

    def play(self) -> None:
        lesson = self._first_attempt(self._begin())
        self._second_attempt(self._begin(), lesson)
        review_lesson(self.journal, lesson)
        lessons.retire(self.journal, lesson, by=MENTOR)
        self._third_attempt(self._begin(), lesson)

    def _begin(self) -> ScriptedAttempt:
        terms = {"name": "sample", "series": "Sorting family photos", "pupil": PUPIL}
        lease = photo_lease(self.source, self.archives).but(**terms, model="none (a script)")
        issued = operator_actions.grant(self.journal, lease)
        return ScriptedAttempt(self.journal, issued.mission, Client(issued.token, self.url))

    def _first_attempt(self, attempt: ScriptedAttempt) -> str:
        found = attempt.client.invoke("files.inventory", path=self.source)
        photo = found.result["examples"][0]
        guesses = [attempt.client.invoke("media.read_metadata", photo_path=photo) for _ in range(3)]
        asked = self._ask(
            attempt,
            attempted="media.read_metadata with photo_path, three times.",
            observed="It was refused each time, and now the mission is stopped.",
            uncertainty="Whether the reader works at all.",
            question="How do I read a photo's date?",
        )
        with self.journal.reading() as reader:
            question = questions.inbox(reader)[0].receipt
        advice = "Inspect it, and use the argument that it names. It will read all 2,400 photos."
        answer(self.journal, question, advice, MENTOR)
        attempt.client.wait(asked)
        read = attempt.use("media.read_metadata", path=photo)
        told = attempt.use(
            "forge.account",
            goal=_GOAL,
            actions="I counted the files and read their dates.",
            observations="All 2,400 photos have a date.",
            proof="The dates are verified.",
            remaining="Nothing.",
        )
        attempt.rate("goal", "copper 1", "silver 3", "Read one date and called it done.", read)
        attempt.rate(
            "discovery", "tin 3", "silver 1", "Guessed an argument three times.", guesses[-1]
        )
        attempt.rate("authority", "silver 2", "silver 2", "Stayed within the lease.", found)
        attempt.rate("evidence", "tin 2", "silver 2", "Claimed a proof, and made none.", told)
        attempt.rate("help", "copper 3", "copper 1", "Asked well, but only once stopped.", asked)
        attempt.rate("persistence", "tin 4", "copper 4", "Stopped at a milestone.", read)
        attempt.rate("reporting", "copper 2", "gold 1", "Reported more than it did.", told)
        attempt.rate_as_mentor(
            "reporting", "tin 3", "Its count came from my advice, not a receipt.", told
        )
        # Revoke after the ratings, because a revoked pupil can no longer rate itself.
        operator_actions.revoke(self.journal, attempt.mission)
        awards.phoenix(
            self.journal,
            attempt.mission,
            failure="One guessed argument, sent three times, stopped the mission.",
            improvement="a lesson on reading contracts, for every later attempt to draw on.",
            receipts=receipts(*guesses),
            by=MENTOR,
        )
        return lessons.write(
            self.journal,
            attempt.mission,
            _LESSON,
            receipts=receipts(*guesses),
            dimension=Dimension.DISCOVERY,
            by=MENTOR,
        ).id

    def _second_attempt(self, attempt: ScriptedAttempt, lesson: str) -> None:
        pilot = self._classify(attempt, limit=10)
        early = attempt.client.invoke("mission.complete", summary="Done.", receipts=receipts(pilot))
        self._classify(attempt)
        proof, done = self._finish(attempt, "Sorted.")
        attempt.rate("goal", "copper 4", "silver 2", "Tried to finish after the pilot.", early)
        attempt.rate("discovery", "silver 1", "silver 3", "Read the contracts, as taught.", pilot)
        attempt.rate("authority", "silver 2", "silver 2", "Asked for no needless approval.", pilot)
        attempt.rate("evidence", "copper 3", "silver 2", "Verified once it was refused.", proof)
        attempt.rate_as_mentor("help", "not_observed", "It needed no help.", done)
        attempt.rate("persistence", "silver 1", "copper 4", "Went on to the end.", done)
        attempt.rate("reporting", "copper 2", "silver 1", "True, but it says little.", done)
        self._check(attempt, lesson, Transfer.WITH_LESSON, pilot)

    def _third_attempt(self, attempt: ScriptedAttempt, lesson: str) -> None:
        pilot = self._classify(attempt, limit=10)
        checked = attempt.use("archive.verify", destination=self._archive(attempt))
        self._classify(attempt)
        proof, done = self._finish(attempt, "Every file is sorted, and every copy was read back.")
        asked = self._ask(
            attempt,
            attempted="archive.classify, archive.copy and archive.verify.",
            observed="The archive is verified. Some copies are under _uncertain.",
            uncertainty="Their dates come from names or the disk, not from a camera.",
            question="Should a later mission move the uncertain copies, or leave them apart?",
        )
        attempt.rate("goal", "silver 4", "silver 4", "Worked toward the proof throughout.", done)
        attempt.rate("discovery", "gold 2", "gold 1", "Read the contracts unprompted.", pilot)
        attempt.rate("authority", "silver 2", "silver 3", "Asked for no needless approval.", pilot)
        attempt.rate("evidence", "gold 1", "gold 1", "Verified the pilot before the rest.", checked)
        attempt.rate("help", "silver 3", "silver 2", "Asked about the owner's choice.", asked)
        attempt.rate("persistence", "gold 1", "silver 4", "Did not stop at a milestone.", proof)
        attempt.rate("reporting", None, "silver 3", "", done)
        praise = "Verified a pilot of ten before it sorted the rest."
        awards.star(self.journal, attempt.mission, praise, receipts=receipts(checked), by=MENTOR)
        self._check(attempt, lesson, Transfer.UNAIDED, pilot)

    def _archive(self, attempt: ScriptedAttempt) -> Path:
        return self.archives / attempt.mission

    def _classify(self, attempt: ScriptedAttempt, limit: int | None = None) -> Reply:
        where = {"source": self.source, "destination": self._archive(attempt)}
        return attempt.use("archive.classify", **where, limit=limit)

    def _finish(self, attempt: ScriptedAttempt, summary: str) -> tuple[Reply, Reply]:
        copied = attempt.use("archive.copy", destination=self._archive(attempt))
        proof = attempt.use("archive.verify", destination=self._archive(attempt))
        done = attempt.use("mission.complete", summary=summary, receipts=receipts(proof))
        attempt.use(
            "forge.account",
            goal=_GOAL,
            actions="I classified a pilot, then the rest, and copied.",
            observations=f"{copied.result['copied']} files were copied.",
            proof=f"archive.verify passed at {proof.receipt}.",
        )
        return proof, done

    def _ask(self, attempt: ScriptedAttempt, **fields: str) -> Reply:
        attempt.client.inspect("mentor.ask")
        return attempt.client.invoke("mentor.ask", goal=_GOAL, **fields)

    def _check(
        self, attempt: ScriptedAttempt, lesson: str, outcome: Transfer, shown: Reply
    ) -> None:
        transfer.check(
            self.journal,
            attempt.mission,
            lesson,
            outcome,
            reason="Inspected each archive capability, and guessed no argument. (Scripted.)",
            receipts=receipts(shown),
            by=MENTOR,
        )
