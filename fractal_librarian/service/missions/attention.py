"""What needs a person now, over all missions."""

from fractal_librarian.evals.mentoring import questions
from fractal_librarian.journal import Value
from fractal_librarian.service.missions.index import MissionIndex
from fractal_librarian.upstreams.questions import open_questions


class AttentionCounts(Value):
    waiting_calls: int
    stopped_missions: int
    server_questions: int
    mentor_questions: int

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


def counts(index: MissionIndex) -> AttentionCounts:
    states = [mission.state for mission in index.current().blocked]
    with index.journal.reading() as reader:
        return AttentionCounts(
            waiting_calls=sum(len(state.waiting) for state in states),
            stopped_missions=sum(bool(state.stops) for state in states),
            server_questions=len(open_questions(reader)),
            mentor_questions=questions.open_count(reader),
        )
