"""`librarian trace`: import transcripts, and show first-mutate verdicts and beliefs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fractal_librarian.evals.beliefs import Belief, BeliefState, beliefs_of
from fractal_librarian.journal import Json
from fractal_librarian.service.cli.lease.listing import look_up
from fractal_librarian.service.cli.output import AsJson, CommandError, print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

app = App("trace", help="Import transcripts, and see whether agents checked before making changes.")

_COLUMNS = ("mission", "format", "tool_calls", "added", "file")


@app.command(name="first-mutate")
def first_mutate(
    *files: Path,
    mission: str | None = None,
    every: Annotated[bool, Parameter(name="--all")] = False,
    tools: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Show whether an agent checked anything before its first change.

    Args:
        files: Transcripts. With several, show a rate too.
        mission: A mission in the journal, witnessed or imported.
        every: Every mission in the journal.
        tools: A TOML file that adds to the table of tools and commands.
    """
    from fractal_librarian.service.cli.evals import first_mutate as verdicts
    from fractal_librarian.service.wiring import load_table

    if sum((bool(files), mission is not None, every)) != 1:
        raise CommandError("Give transcript files, or --mission NAME, or --all: one of the three.")
    table = load_table(tools)
    traces = verdicts.of_files(files, table) if files else verdicts.of_missions(mission, table)
    if len(traces) == 1 and not every:
        verdicts.show_one(traces[0], as_json=as_json)
    else:
        verdicts.show_many(traces, as_json=as_json)


def beliefs(
    mission: str,
    /,
    *,
    at: str | None = None,
    every: Annotated[bool, Parameter(name="--all", negative=())] = False,
    as_json: AsJson = False,
) -> None:
    """Show the beliefs that a mission's journal supports, with their receipts.

    Args:
        at: Show the beliefs as they were just after this receipt.
        every: Also show weakened, contradicted and retired beliefs.
    """
    journal = open_journal()
    with journal.reading() as reader:
        recorded = any(reader.entries(mission, limit=1))
    mission = mission if recorded else look_up(journal, mission).id
    with journal.reading() as reader:
        last = reader.head()[0]
        if at is not None:
            if (entry := reader.resolve(at, mission)) is None:
                raise CommandError(f"{mission} has no receipt {at!r}. See: librarian journal tail")
            last = entry.seq
        found = beliefs_of(reader.entries(mission, before=last + 1))
    shown = [belief for belief in found if every or belief.state is BeliefState.ACTIVE]
    if as_json:
        print_json({"mission": mission, "beliefs": [_describe(belief) for belief in shown]})
    elif shown:
        print_table(("Type", "State", "Claim", "Witnessed", "Receipts"), map(_row, shown))
    else:
        say("No belief is active." + (" For the others, add --all." if found else ""))


def import_trace(
    *files: Path,
    mission: str | None = None,
    pupil: str | None = None,
    series: str | None = None,
    model: str | None = None,
    format: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Record other runtimes' transcripts as missions: reported, not witnessed.

    Args:
        files: Transcripts. If one cannot be read, none is imported.
        mission: Attach them to this mission, instead of making new ones.
        pupil: The agent's name.
        series: Missions of one series are comparable.
        model: The model behind the agent. The default is the one that the transcript names.
        format: claude-code, codex, openai-chat, swe-agent, atif, otel-genai or open-webui.
            The default is to detect it.
    """
    from fractal_librarian.evals.trace import importing
    from fractal_librarian.service.wiring import load_table, open_journal

    if not files:
        raise CommandError("Name a transcript: librarian trace import FILE")
    labels = importing.ImportLabels(pupil, series, model)
    if mission is not None and labels != importing.ImportLabels():
        raise CommandError(
            "With --mission, the lease names the pupil, series and model. Leave them out."
        )
    read = [(path, one) for path in files for one in importing.read_transcripts(path, format)]
    if not any(transcript.events for _, transcript in read):
        raise CommandError("There is no turn and no tool call to import. Is it the right file?")
    journal, table = open_journal(), load_table()
    rows = []
    for path, transcript in read:
        if mission is None:
            recorded = importing.record(journal, transcript, path, labels, table)
        else:
            recorded = importing.attach(journal, transcript, mission, table)
        about = {"format": transcript.format, "tool_calls": len(transcript.actions)}
        rows.append(
            {"file": str(path), **about, **asdict(recorded), "warnings": transcript.warnings}
        )
    if as_json:
        print_json({"imports": rows})
    else:
        _show(rows)


app.command(import_trace, name="import", help="Record a transcript as a mission.")
app.command(beliefs, name="beliefs", help="Show the current beliefs about a mission.")


def _describe(belief: Belief) -> Json:
    fields = belief.model_dump(include={"state", "claim", "witnessed", "times"})
    return {"type": belief.kind, **fields, "receipts": belief.receipts}


def _row(belief: Belief) -> tuple[str, ...]:
    witnessed = "yes" if belief.witnessed else "no"
    return belief.kind, belief.state, belief.claim, witnessed, " ".join(belief.receipts)


def _show(rows: list[Json]) -> None:
    headings = ("Mission", "Format", "Tool calls", "New entries", "File")
    print_table(headings, (["-" if row[c] is None else row[c] for c in _COLUMNS] for row in rows))
    for row in rows:
        for warning in row["warnings"]:
            say(f"{row['mission'] or row['file']}: {warning}")
        if row["witnessed"]:
            say(f"{row['mission']}: skipped, already in the journal: {row['witnessed']}.")
