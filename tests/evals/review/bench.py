"""A review in Feed, with a person and a seeded machine to act in it."""

from fractal_librarian.evals.review import action_log, claim_actions, phases
from fractal_librarian.evals.review.action_log import Participant
from fractal_librarian.evals.review.scales import ClaimStage
from fractal_librarian.lease.admission import load_current


class Bench:
    """`words` goes into every field that a person or a reviewer writes."""

    def __init__(self, rig, words="So it is.", **opening):
        self.journal, self.words = rig.journal, words
        mission = rig.grant(name="reviewer", pupil=words).mission
        self.actors = (
            Participant.person(words),
            Participant.machine(load_current(rig.journal, mission)),
        )
        self.review = phases.ignite(rig.journal, self.actors[0], words, **opening).review
        self.person(phases.admit(mission))
        self.machine(phases.seed(words))
        self.person(phases.heat(words))

    def person(self, act):
        return self._perform(self.actors[0], act)

    def machine(self, act):
        return self._perform(self.actors[1], act)

    def move(self, *stages):
        for stage in stages:
            self.person(claim_actions.assess(ClaimStage(stage), self.words))

    def propose(self, *stages):
        for stage in stages:
            self.machine(claim_actions.assess(ClaimStage(stage), self.words))

    def use_every_field(self):
        words = self.words
        self.person(claim_actions.strike(words))
        self.move("OO")
        self.person(phases.temper(words))
        self.machine(phases.temper(words))
        failed = self.machine(claim_actions.record_test("KO", words)).claim.tests[-1].id
        self.person(claim_actions.defend(failed, words))
        self.machine(claim_actions.record_test("OKO", words, blocker=words))
        wrong = self.machine(claim_actions.record_test("OK", words)).claim.tests[-1].id
        self.machine(claim_actions.record_test("MIS", words, corrects=wrong))
        self.propose("NN")
        return self.person(phases.quench(words))

    def _perform(self, actor, act):
        self.review = action_log.perform(self.journal, self.review.id, actor, act).review
        return self.review
