"""`mentor.*`: ask the mentor for help."""

from typing import Annotated

from pydantic import Field, StringConstraints

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.replies import CallResult
from fractal_librarian.evals.mentoring import advice
from fractal_librarian.lease.facts import Effect

Detail = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000)]
Text = Annotated[Detail, Field(min_length=1)]


@capability(
    "mentor.ask",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    keywords="help stuck advice escalate question teacher guidance",
)
def ask(
    call: Call,
    question: Annotated[Text, Field(description="One question.")],
    goal: Annotated[Detail, Field(description="What you are trying to do.")] = "",
    attempted: Annotated[Detail, Field(description="What you tried.")] = "",
    observed: Annotated[Detail, Field(description="What the replies said.")] = "",
    uncertainty: Annotated[Detail, Field(description="What you do not know.")] = "",
) -> CallResult:
    """Ask your mentor for help when you are stuck.

    It works while the mission is stopped. The answer is only advice, not permission or proof.
    """
    fields = {
        "goal": goal,
        "attempted": attempted,
        "observed": observed,
        "uncertainty": uncertainty,
        "question": question,
    }
    return advice.ask(call, fields)
