"""`librarian scenario ...`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cyclopts import App

from fractal_librarian.base.toml import validate
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Json
from fractal_librarian.lab.providers import ModelSpec
from fractal_librarian.lab.runner import ToolSurface
from fractal_librarian.lab.scenarios import ScenarioOutcome, ScenarioResult, drafting, select
from fractal_librarian.lab.scenarios.playing import play_all
from fractal_librarian.lab.scenarios.results import as_junit
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    print_json,
    print_table,
    say,
    say_document,
    tell,
)
from fractal_librarian.service.wiring import load_catalogue, make_broker, open_journal

app = App("scenario", help="Test a model on known mistakes and everyday missions.")


@app.command(name="list", sort_key=0)
def list_scenarios(*scenarios: str, as_json: AsJson = False) -> None:
    """List the built-in scenarios, or validate and list your own files."""
    found = select(scenarios)
    if as_json:
        print_json({"scenarios": [s.model_dump(mode="json", exclude_none=True) for s in found]})
    else:
        print_table(("Name", "Checks", "About"), ((s.name, len(s.checks), s.about) for s in found))


@app.command(sort_key=1)
def run(
    *scenarios: str,
    model: list[str],
    base_url: str | None = None,
    key_variable: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    surface: ToolSurface = ToolSurface.OPERATIONS,
    junit: Path | None = None,
    keep: bool = False,
    as_json: AsJson = False,
) -> Exit:
    """Play scenarios against each model, and report.

    Args:
        scenarios: Names, files, folders, or a group: mistakes (the default) or missions.
        model: openai:NAME, anthropic:NAME, google:NAME or ollama:NAME. Repeat it for more.
        base_url: Where the models are served, such as http://127.0.0.1:8080/v1.
        key_variable: The environment variable that holds the key.
        max_tokens: The maximum length of an answer. Default: 4096.
        temperature: Default: the model's own.
        seed: Picks the values that a scenario varies, and seeds the model.
        timeout: Seconds for one turn, including retries. Default: 600.
        surface: The three operations, calls as JSON, or a tool for each capability.
        junit: Also write the results to this file, as JUnit XML.
        keep: Record in your own journal and keep the sandboxes, to view in the console.
    """
    choices = {k: v for k, v in locals().items() if k in ModelSpec.model_fields and v is not None}
    specs = [
        validate(ModelSpec, choices | {"model": m}, "The options") for m in dict.fromkeys(model)
    ]
    chosen = select(scenarios)
    if junit and (junit.is_dir() or not junit.parent.is_dir()):
        raise CommandError(f"Cannot write {junit}. Name a file in a folder that exists.")
    reports: dict[str, list[ScenarioResult]] = {spec.model: [] for spec in specs}
    for spec in specs:
        for result in play_all(chosen, spec, partial(_broker, spec, keep), surface, keep):
            reports[spec.model].append(result)
            if result.outcome is not ScenarioOutcome.UNAVAILABLE:
                tell(f"{spec.model}, {result.scenario}: {result.outcome}")
    results = [result for report in reports.values() for result in report]
    if junit:
        junit.write_bytes(as_junit(results))
    status = _status(results)
    if as_json:
        models = {name: _as_json(report) for name, report in reports.items()}
        print_json({"version": 1, "ok": status is Exit.DONE, "models": models})
    else:
        for name, report in reports.items():
            _show(name, report)
    if status is Exit.BAD_INPUT:
        tell("librarian: No scenario could be scored. The report gives the reasons.")
    return status


@app.command(sort_key=2)
def draft(correction: str, /, *, output: Path | None = None) -> None:
    """Turn a mentor's advice into a draft scenario.

    Args:
        correction: The receipt that `mentor advise` or `mentor answer` printed.
        output: A new file to write. Default: standard output.
    """
    catalogue = load_catalogue()
    with open_journal().reading() as reader:
        text = drafting.draft(reader, correction, catalogue)
    if output is None:
        return say_document(text.rstrip())
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CommandError(f"Cannot create {output}: {error.strerror}. Name a new file.") from error
    return say(f"Wrote {output}. Edit it, then: librarian scenario run {output} --model ...")


def _broker(spec: ModelSpec, keep: bool, scratch: Path) -> Broker:
    journal = open_journal(None if keep else scratch)
    journal.secrets.add(spec.key() or "")
    return make_broker(journal)


def _status(results: Sequence[ScenarioResult]) -> Exit:
    if any(result.outcome is ScenarioOutcome.FAILED for result in results):
        return Exit.FAILED
    return Exit.DONE if any(result.scored for result in results) else Exit.BAD_INPUT


def _as_json(report: Sequence[ScenarioResult]) -> Json:
    counts = Counter(result.outcome for result in report)
    plays = [result.model_dump(mode="json") for result in report]
    return {**{outcome.value: counts[outcome] for outcome in ScenarioOutcome}, "results": plays}


def _show(model: str, report: Sequence[ScenarioResult]) -> None:
    counts = Counter(result.outcome for result in report)
    if counts[ScenarioOutcome.UNAVAILABLE] == len(report):
        say(f"{model}: unavailable. {report[0].reason}", "")
        return
    scored = sum(result.scored for result in report)
    unscored = f" Not scored: {len(report) - scored}." * (scored < len(report))
    say(f"{model}: passed {counts[ScenarioOutcome.PASSED]} of {scored}.{unscored}", "")
    rows = (
        (r.scenario, r.outcome, f"{r.input_tokens:,}", f"{r.output_tokens:,}", f"{r.seconds:.1f}")
        for r in report
    )
    print_table(("Scenario", "Outcome", "Tokens in", "Tokens out", "Seconds"), rows)
    for result in report:
        lines = result.failures if result.scored else [f"Not scored. {result.reason}"]
        if result.mission:
            lines.append(f"Kept as {result.mission}, in {result.sandbox}")
        if lines:
            say("", result.scenario, *(f"  {' '.join(line.split())}" for line in lines))
    say()
