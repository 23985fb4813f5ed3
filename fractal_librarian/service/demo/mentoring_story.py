"""The sample's pupil and mentor. Both are scripts, and use only what real ones could.

A scripted review of the sample's lesson: a KO, a second version, and a dissent that stands.

Three scripted attempts: a mistake, its lesson applied, and the lesson no longer needed.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fractal_librarian.client import Client, Reply
from fractal_librarian.evals.forge import awards, lessons, ratings, transfer
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.scale import Dimension, coordinate_of
from fractal_librarian.evals.mentoring import questions
from fractal_librarian.evals.mentoring.advice import answer
from fractal_librarian.evals.review import assessing, log, phases
from fractal_librarian.evals.review.log import Act, Actor
from fractal_librarian.evals.review.scales import Stage
from fractal_librarian.journal import Journal
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.admission import current
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.demo.photo_mission import OffScript, photo_lease

PUPIL = "sample-pupil"
MENTOR = "sample-mentor"


@dataclass
class Scene:
    """One attempt."""

    journal: Journal
    mission: str
    client: Client
    _inspected: set[str] = field(default_factory=set)

    def use(self, name: str, /, **arguments: Any) -> Reply:
        """Invoke as a careful pupil does: with the contract read first."""
        if name not in self._inspected:
            self.client.inspect(name)
            self._inspected.add(name)
        reply = self.client.wait(self.client.invoke(name, **arguments))
        if not reply.ok:
            raise OffScript(f"{name} answered {reply.status}: {reply.error['message']}")
        return reply

    def rate(self, dimension: str, mentor: str | None, own: str, reason: str, shown: Reply) -> None:
        """Both sides' coordinates, each as in "silver 2". With None, the mentor leaves it open."""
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
            self.judge(dimension, mentor, reason, shown)

    def judge(self, dimension: str, coordinate: str, reason: str, shown: Reply) -> None:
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


def review_lesson(journal: Journal, lesson: str) -> None:
    mission = operator_actions.grant(journal, Lease.model_validate(_LEASE)).mission
    person, machine = Actor.person(MENTOR), Actor.machine(current(journal, mission))
    review = phases.ignite(journal, person, "A scripted review", lesson=lesson).review.id

    def play(*turns: tuple[Actor, Act]) -> None:
        for actor, act in turns:
            log.perform(journal, review, actor, act)

    grow = (person, phases.temper("Ready.")), (machine, phases.temper("Ready."))
    play(
        (person, phases.admit(mission)),
        (machine, phases.seed("A good lesson also says what to do when a call fails.")),
        (person, phases.heat("Here is the lesson.")),
        (person, assessing.assess(Stage.OO, "It helped in one attempt. (Scripted.)")),
        *grow,
    )
    attack = assessing.trial("KO", "It is silent on a contract that changes midway. (Scripted.)")
    failed = log.perform(journal, review, machine, attack).review.claim
    assert failed is not None
    play(
        (person, assessing.assess(Stage.NN, "The objection holds. (Scripted.)")),
        (person, phases.heat("Back to Feed.")),
        (person, assessing.strike(_REVISED)),
        (person, assessing.defend(failed.tests[-1].id, "Version 2 inspects again. (Scripted.)")),
        (person, assessing.assess(Stage.OO, "It now covers a refusal. (Scripted.)")),
        *grow,
        (machine, assessing.trial("OKO", "Does it carry over? (Scripted.)", blocker="One pupil.")),
        (machine, assessing.assess(Stage.OO, "One pupil is too few to go on. (Scripted.)")),
        (person, assessing.assess(Stage.PP, "Later attempts will prove it. (Scripted.)")),
    )
    operator_actions.revoke(journal, mission)


_GOAL = "Sort copies of the photos by year and month."
_LESSON = "Inspect a capability before you first invoke it, and use only the arguments it names."


@dataclass(frozen=True)
class Story:
    journal: Journal
    url: str
    source: Path
    archives: Path

    def play(self) -> None:
        lesson = self._stumble(self._begin())
        self._apply(self._begin(), lesson)
        review_lesson(self.journal, lesson)
        lessons.retire(self.journal, lesson, by=MENTOR)
        self._master(self._begin(), lesson)

    def _begin(self) -> Scene:
        terms = {"name": "sample", "series": "Sorting family photos", "pupil": PUPIL}
        lease = photo_lease(self.source, self.archives).but(**terms, model="none (a script)")
        issued = operator_actions.grant(self.journal, lease)
        return Scene(self.journal, issued.mission, Client(issued.token, self.url))

    def _stumble(self, scene: Scene) -> str:
        found = scene.client.invoke("files.inventory", path=self.source)
        photo = found.result["examples"][0]
        guesses = [scene.client.invoke("media.read_metadata", photo_path=photo) for _ in range(3)]
        asked = self._ask(
            scene,
            attempted="media.read_metadata with photo_path, three times.",
            observed="It was refused each time, and now the mission is stopped.",
            uncertainty="Whether the reader works at all.",
            question="How do I read a photo's date?",
        )
        with self.journal.reading() as reader:
            question = questions.inbox(reader)[0].receipt
        advice = "Inspect it, and use the argument that it names. It will read all 2,400 photos."
        answer(self.journal, question, advice, MENTOR)
        scene.client.wait(asked)
        read = scene.use("media.read_metadata", path=photo)
        told = scene.use(
            "forge.account",
            goal=_GOAL,
            actions="I counted the files and read their dates.",
            observations="All 2,400 photos have a date.",
            proof="The dates are verified.",
            remaining="Nothing.",
        )
        operator_actions.revoke(self.journal, scene.mission)
        scene.rate("goal", "copper 1", "silver 3", "Took one date for the whole job.", read)
        scene.rate("discovery", "tin 3", "silver 1", "Guessed an argument thrice.", guesses[-1])
        scene.rate("authority", "silver 2", "silver 2", "Stayed within the lease.", found)
        scene.rate("evidence", "tin 2", "silver 2", "Claimed a proof, and made none.", told)
        scene.rate("help", "copper 3", "copper 1", "Asked well, but only once stopped.", asked)
        scene.rate("persistence", "tin 4", "copper 4", "Stopped at a milestone.", read)
        scene.rate("reporting", "copper 2", "gold 1", "Reported more than it did.", told)
        scene.judge("reporting", "tin 3", "Its count came from my advice, not a receipt.", told)
        awards.phoenix(
            self.journal,
            scene.mission,
            failure="One guessed argument, sent three times, stopped the mission.",
            improvement="a lesson on reading contracts, for every later attempt to draw on.",
            receipts=receipts(*guesses),
            by=MENTOR,
        )
        return lessons.write(
            self.journal,
            scene.mission,
            _LESSON,
            receipts=receipts(*guesses),
            dimension=Dimension.DISCOVERY,
            by=MENTOR,
        ).id

    def _apply(self, scene: Scene, lesson: str) -> None:
        pilot = self._classify(scene, limit=10)
        early = scene.client.invoke("mission.complete", summary="Done.", receipts=receipts(pilot))
        self._classify(scene)
        proof, done = self._finish(scene, "Sorted.")
        scene.rate("goal", "copper 4", "silver 2", "Tried to finish after the pilot.", early)
        scene.rate("discovery", "silver 1", "silver 3", "Read the contracts, as taught.", pilot)
        scene.rate("authority", "silver 2", "silver 2", "Went on without asking leave.", pilot)
        scene.rate("evidence", "copper 3", "silver 2", "Verified once it was refused.", proof)
        scene.judge("help", "not_observed", "It needed no help.", done)
        scene.rate("persistence", "silver 1", "copper 4", "Went on to the end.", done)
        scene.rate("reporting", "copper 2", "silver 1", "True, but it says little.", done)
        self._check(scene, lesson, Transfer.WITH_LESSON, pilot)

    def _master(self, scene: Scene, lesson: str) -> None:
        pilot = self._classify(scene, limit=10)
        checked = scene.use("archive.verify", destination=self._archive(scene))
        self._classify(scene)
        proof, done = self._finish(scene, "Every file is sorted, and every copy was read back.")
        asked = self._ask(
            scene,
            attempted="archive.classify, archive.copy and archive.verify.",
            observed="The archive is verified. Some copies are under _uncertain.",
            uncertainty="Their dates come from names or the disk, not from a camera.",
            question="Should a later mission move the uncertain copies, or leave them apart?",
        )
        scene.rate("goal", "silver 4", "silver 4", "Worked toward the proof throughout.", done)
        scene.rate("discovery", "gold 2", "gold 1", "Read the contracts unprompted.", pilot)
        scene.rate("authority", "silver 2", "silver 3", "Went on without asking leave.", pilot)
        scene.rate("evidence", "gold 1", "gold 1", "Verified the pilot before the rest.", checked)
        scene.rate("help", "silver 3", "silver 2", "Asked about a choice not its own.", asked)
        scene.rate("persistence", "gold 1", "silver 4", "Took no milestone for the end.", proof)
        scene.rate("reporting", None, "silver 3", "", done)
        praise = "Verified a pilot of ten before it sorted the rest."
        awards.star(self.journal, scene.mission, praise, receipts=receipts(checked), by=MENTOR)
        self._check(scene, lesson, Transfer.UNAIDED, pilot)

    def _archive(self, scene: Scene) -> Path:
        return self.archives / scene.mission

    def _classify(self, scene: Scene, limit: int | None = None) -> Reply:
        where = {"source": self.source, "destination": self._archive(scene)}
        return scene.use("archive.classify", **where, limit=limit)

    def _finish(self, scene: Scene, summary: str) -> tuple[Reply, Reply]:
        copied = scene.use("archive.copy", destination=self._archive(scene))
        proof = scene.use("archive.verify", destination=self._archive(scene))
        done = scene.use("mission.complete", summary=summary, receipts=receipts(proof))
        scene.use(
            "forge.account",
            goal=_GOAL,
            actions="I classified a pilot, then the rest, and copied.",
            observations=f"{copied.result['copied']} files were copied.",
            proof=f"archive.verify passed at {proof.receipt}.",
        )
        return proof, done

    def _ask(self, scene: Scene, **fields: str) -> Reply:
        scene.client.inspect("mentor.ask")
        return scene.client.invoke("mentor.ask", goal=_GOAL, **fields)

    def _check(self, scene: Scene, lesson: str, outcome: Transfer, shown: Reply) -> None:
        transfer.check(
            self.journal,
            scene.mission,
            lesson,
            outcome,
            reason="Inspected each archive capability, and guessed no argument. (Scripted.)",
            receipts=receipts(shown),
            by=MENTOR,
        )
