"""`librarian reason ...`. It reads the journal for receipts, and writes nothing."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.evidence import Evidence
from fractal_librarian.evals.rating_scale import Dimension, Metal
from fractal_librarian.evals.reason import gate, routing, stages, tasks
from fractal_librarian.evals.reason.gate import Citation
from fractal_librarian.evals.reason.routing import ModelTier
from fractal_librarian.journal import Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.cli.output import AsJson, Exit, print_json, say, say_document

app = App("reason", help="Scope a question, plan it, and gate a verdict.")

Mission = Annotated[str | None, Parameter(help="The mission that the receipts belong to.")]
Receipts = Annotated[
    tuple[str, ...], Parameter(name="--receipt", help="A receipt to cite. Repeat it for more.")
]


@app.command(sort_key=1)
def intake(task: str, /, *, as_json: AsJson = False) -> None:
    """Show a task's type, and lock its scope."""
    _show(stages.intake(_read(task)), as_json)


@app.command(sort_key=2)
def route(task: str, /, *, tier: ModelTier = ModelTier.MEDIUM, as_json: AsJson = False) -> None:
    """Show how much reasoning a task needs: full, light or skip."""
    _show(routing.choose_route(_read(task), tier), as_json)


@app.command(sort_key=3)
def plan(task: str, /, *, as_json: AsJson = False) -> None:
    """List six steps, starting with the cheapest one that could prove you wrong."""
    _show(stages.plan(_read(task)), as_json)


@app.command(sort_key=4)
def rubric(task: str, /, *, as_json: AsJson = False) -> None:
    """List the criteria that a good answer meets."""
    _show(stages.rubric(_read(task)), as_json)


@app.command(sort_key=5, alias="sweep_checklist")
def sweep_checklist(task: str, /, *, as_json: AsJson = False) -> None:
    """List the blind spots, and the evidence needed for each."""
    _show(stages.sweep_checklist(_read(task)), as_json)


@app.command(sort_key=6, alias="verdict_gate")
def verdict_gate(
    verdict: gate.ClaimVerdict,
    claim: str,
    /,
    *,
    mission: Mission = None,
    receipts: Receipts = (),
    attempt: tuple[str, ...] = (),
    fetch: tuple[str, ...] = (),
    as_json: AsJson = False,
) -> Exit:
    """Test whether a claim's figures come from its receipts.

    Args:
        attempt: How you tried to disprove the claim, for accept and reject.
        fetch: A step that would settle it, for defer and blocked.
    """
    ruling = gate.verdict_gate(verdict, _text(claim), _cite(mission, receipts), attempt, fetch)
    _show(ruling, as_json)
    return Exit.DONE if ruling.passed else Exit.FAILED


@app.command(sort_key=7)
def reflect(
    task: str,
    outcome: str,
    /,
    *,
    next_time: str = "",
    mission: Mission = None,
    receipts: Receipts = (),
    as_json: AsJson = False,
) -> None:
    """Draft a lesson from how a task turned out."""
    _show(stages.reflect(_read(task), _text(outcome), next_time, _cite(mission, receipts)), as_json)


@app.command(name="eval", sort_key=8)
def evaluate(
    dimension: Dimension,
    metal: Metal,
    quarter: Literal[1, 2, 3, 4],
    reason: str,
    /,
    *,
    mission: Mission = None,
    receipts: Receipts = (),
    as_json: AsJson = False,
) -> None:
    """Draft a row for the Forge ledger."""
    cited = _cite(mission, receipts)
    _show(stages.evaluate(dimension, metal, quarter, _text(reason), cited), as_json)


@app.command(sort_key=9)
def prompt(
    task: str,
    /,
    *,
    stage: tuple[routing.ReasoningStage, ...] = (),
    tier: ModelTier = ModelTier.MEDIUM,
) -> None:
    """Print the loop as prompt text: all of it, or each --stage."""
    say_document(routing.scaffold(_text(task), stage or tuple(routing.ReasoningStage), tier))


def _text(given: str) -> str:
    if not 0 < len(given.strip()) <= tasks.MAX_LENGTH:
        raise InputError(f"Give a text of 1 to {tasks.MAX_LENGTH:,} characters.")
    return given.strip().encode(errors="backslashreplace").decode()


def _read(task: str) -> tasks.ParsedTask:
    return tasks.read(_text(task))


def _cite(mission: str | None, receipts: tuple[str, ...]) -> list[Citation]:
    from fractal_librarian.service.wiring import open_journal

    if mission is None:
        if receipts:
            raise InputError("A receipt belongs to a mission. Add --mission.")
        return []
    with open_journal().reading() as reader:
        return Evidence(reader, operator_actions.find(reader, mission).id).cite(receipts)


def _show(result: Value, as_json: bool) -> None:
    fields = result.model_dump(mode="json")
    if as_json:
        print_json(fields)
        return
    del fields["loop_version"]
    _outline(fields)


def _outline(fields: dict[str, object]) -> None:
    for key, value in fields.items():
        label = key.replace("_", " ").capitalize()
        if isinstance(value, dict):
            _outline(value)
        elif not isinstance(value, list):
            say(f"{label}: {('yes' if value else 'no') if isinstance(value, bool) else value}")
        elif value:
            say(f"{label}:")
            for number, item in enumerate(value, 1):
                text = " Show ".join(item.values()) + "." if isinstance(item, dict) else item
                say(f"  {number}. {text}")
