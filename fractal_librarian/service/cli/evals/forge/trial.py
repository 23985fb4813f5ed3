"""`librarian forge trial`. The lab is imported only when it runs, for a fast start."""

from pathlib import Path
from typing import TYPE_CHECKING

from fractal_librarian.base.quantities import format_duration
from fractal_librarian.base.text import counted, gist
from fractal_librarian.base.toml import validate
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.trials import Trial
from fractal_librarian.evals.review import claims
from fractal_librarian.service.cli.evals.forge.writing import By
from fractal_librarian.service.cli.output import AsJson, CommandError, Exit, print_json, say, tell
from fractal_librarian.service.wiring import make_broker, open_journal

if TYPE_CHECKING:
    from fractal_librarian.lab.experiments.designs import ExperimentCell
    from fractal_librarian.lab.experiments.lesson_trial import TrialProgress
    from fractal_librarian.lab.experiments.storage import CellOutput

_RESUME = "Finished plays are kept. Repeat the command to continue."


def trial(
    lesson: str,
    /,
    *scenarios: str,
    model: str,
    seeds: int = 3,
    base_url: str | None = None,
    key_variable: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    thinking_budget: int | None = None,
    timeout: float | None = None,
    scripted: bool = False,
    by: By = "mentor",
    as_json: AsJson = False,
) -> Exit:
    """Play scenarios with and without a lesson, and record the difference.

    A lesson that measures worse is no longer offered. Repeat the command to resume a trial.

    Args:
        scenarios: Names, groups, files or folders. Default: the group `mistakes`.
        model: openai:NAME, anthropic:NAME, google:NAME or ollama:NAME.
        seeds: How many pairs of plays each scenario gets.
        base_url: Where the model is served, such as http://127.0.0.1:8080/v1.
        key_variable: The environment variable that holds the key.
        max_tokens: The maximum length of an answer. Default: 4096.
        temperature: Default: the model's own.
        thinking_budget: Tokens allowed for thinking. 0 turns thinking off.
        timeout: Seconds for one turn, including retries. Default: 600.
        scripted: The server is a script. The result is marked so, and decides nothing.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    from fractal_librarian.lab.experiments import lesson_trial
    from fractal_librarian.lab.providers import ModelSpec

    spec = validate(
        ModelSpec, {k: v for k, v in given.items() if k in ModelSpec.model_fields}, "The options"
    )

    def broker_for_play(scratch: Path) -> Broker:
        own = open_journal(scratch)
        own.secrets.add(spec.key() or "")
        return make_broker(own)

    journal = open_journal()
    planned = lesson_trial.prepare(journal, lesson, spec, scenarios, seeds=seeds, scripted=scripted)
    start = planned.progress()
    tell(f"{counted(start.plays, 'play')} in all, in {planned.folder.root}. {_left(start)}")
    try:
        result = lesson_trial.run(journal, planned, broker_for_play, _show_play, by=by)
    except lesson_trial.TrialUnfinished as error:
        raise CommandError(f"There is no result yet. {error}\n{_RESUME}", Exit.FAILED) from None
    except KeyboardInterrupt:
        raise CommandError(f"Interrupted. {_RESUME}", Exit.FAILED) from None
    with journal.reading() as reader:
        withheld = claims.of_lesson(reader, result.lesson).withheld_by is not None
    _show_result(result, planned.folder.page, withheld=withheld, as_json=as_json)
    return Exit.FAILED if result.faults_with or result.faults_without else Exit.DONE


def _left(progress: "TrialProgress") -> str:
    seconds = progress.seconds_left
    return f"{len(progress.left):,} left" + (
        f", about {format_duration(seconds)}." if seconds else "."
    )


def _show_play(
    cell: "ExperimentCell", result: "CellOutput | str", progress: "TrialProgress"
) -> None:
    if isinstance(result, str):
        what = f"fault ({gist(result, 200)})"
    else:
        cost = f"{result.seconds:,.0f} s, {result.input_tokens + result.output_tokens:,} tokens"
        what = f"{'passed' if result.passed else 'failed'}, {cost}"
    tell(f"{cell.question.id}, {cell.arm.replace('_', ' ')}: {what}. {_left(progress)}")


def _show_result(result: Trial, page: Path, *, withheld: bool, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json") | {"withheld": withheld, "page": str(page)})
        return
    pairs = result.pairs
    say(
        f"{result.lesson} v{result.version}, recorded as {result.receipt}. {result.summary}",
        f"Pairs that passed only with it: {pairs.first_only}. Only without: {pairs.second_only}.",
        f"Cost: {result.tokens:,} tokens and {format_duration(result.seconds)}, without faults.",
    )
    if withheld:
        say(f"{result.lesson} measured worse in a trial, so it is no longer offered.")
    if result.faults_with or result.faults_without:
        say("Repeat the command to retry the faults.")
    say(f"The page: {page}")
