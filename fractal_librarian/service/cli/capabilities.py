"""`librarian capabilities`: list, search and inspect the catalogue."""

import json
import sys
import time
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter, validators

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.search.keywords import full_description
from fractal_librarian.broker.search.results import clipped
from fractal_librarian.broker.search.token_cost import flat_cost, operations_cost
from fractal_librarian.journal import Json
from fractal_librarian.service import wiring
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    print_json,
    print_table,
    say,
    say_document,
)
from fractal_librarian.service.serving import semantic_search
from fractal_librarian.service.settings import read_settings

app = App("capabilities", help="List, search and inspect what agents can use.")

_SUMMARY_LENGTH = 120
_QUIET_SECONDS = 2


@app.default
@app.command(name="list")
def list_capabilities(*, as_json: AsJson = False) -> None:
    """List every capability, and the tokens saved by offering three operations instead."""
    listed = sorted(wiring.load_catalogue(), key=lambda found: found.name)
    flat, surface = flat_cost(listed), operations_cost()
    if as_json:
        cost = {"catalogue": asdict(flat), "surface": asdict(surface)}
        print_json({"capabilities": [_summary_json(found) for found in listed], "cost": cost})
        return
    rows = ([found.name, found.effect, clipped(found.summary, _SUMMARY_LENGTH)] for found in listed)
    print_table(("Name", "Effect", "Summary"), rows)
    say(
        "", f"As {flat.tools:,} tools, these would cost about {flat.tokens:,} tokens on every turn."
    )
    say(f"The three operations cost about {surface.tokens:,}, however many there are.")


@app.command
def search(
    *words: str,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 5,
    as_json: AsJson = False,
) -> None:
    """Search the catalogue as discover does, without a lease's limits.

    Args:
        words: What you want done.
        limit: How many matches to show.
    """
    if not (query := " ".join(words).strip()):
        raise CommandError("Say what to find, as in: librarian capabilities search sort my photos")
    catalogue = wiring.load_catalogue()
    with semantic_search(catalogue, read_settings().search) as embedder:
        _wait_for_index(catalogue)
        matches = catalogue.search(query, _allow_all, limit)
    semantic = bool(embedder and not embedder.error)
    if as_json:
        cards = [
            _summary_json(m.capability) | {"relevance": m.relevance, "weak": m.weak}
            for m in matches
        ]
        print_json({"matches": cards, "semantic": semantic})
        return
    if matches:
        rows = (
            [m.relevance, m.capability.name, clipped(m.capability.summary, _SUMMARY_LENGTH)]
            for m in matches
        )
        print_table(("Relevance", "Name", "Summary"), rows)
    if not matches or matches[0].weak:
        say(f"{'The best match is weak' if matches else 'Nothing fits'}. Try other words.")
    say(f"Searched by keywords {'and meaning' if semantic else 'only'}.")


@app.command
def inspect(name: str, /, *, as_json: AsJson = False) -> None:
    """Show one capability's full contract."""
    catalogue = wiring.load_catalogue()
    if (found := catalogue.get(name)) is None:
        close = " or ".join(catalogue.nearest(name, _allow_all))
        advice = f"Did you mean {close}?" if close else "`librarian capabilities` lists them."
        raise CommandError(f"No capability is named {name!r}. {advice}")
    schemas = {"input_schema": found.input_schema, "output_schema": found.output_schema}
    if as_json:
        print_json(_summary_json(found) | {"description": found.description} | schemas)
        return
    say_document(f"{found.signature}\n\n{full_description(found)}")
    say("", f"Effect: {found.effect}")
    for title, schema in (("Arguments", found.input_schema), ("Result", found.output_schema)):
        if schema:
            say_document(f"\n{title}: {json.dumps(schema, indent=2, ensure_ascii=False)}")


def _wait_for_index(catalogue: Catalogue) -> None:
    quiet_until = time.monotonic() + _QUIET_SECONDS
    while catalogue.indexing and time.monotonic() < quiet_until:
        time.sleep(0.02)
    if catalogue.indexing:
        print("Preparing the search. The first time, that takes a while...", file=sys.stderr)
    while catalogue.indexing:
        time.sleep(0.1)


def _allow_all(name: str) -> bool:
    return True


def _summary_json(found: Capability) -> Json:
    return {key: getattr(found, key) for key in ("name", "summary", "signature", "effect")}
