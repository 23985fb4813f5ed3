"""How often discover finds a right tool, beside fastmcp, and how fast among 10,000.

Each set is a folder with `tools.json` (an MCP listing) and `queries.jsonl` (`query`, `relevant`).
The queries are in two parts. When you change the search, choose by `--parts tuning` alone, so that
the held-out part still says how well it does on new queries.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import discover
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.broker.search.model_files import DEFAULT_MODEL
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease

# The index and the text of fastmcp's BM25SearchTransform, without a server around them.
PEER = """
import json, sys
from types import SimpleNamespace as Tool
from fastmcp.server.transforms.search.bm25 import _BM25Index, _extract_searchable_text
tools, queries = json.load(sys.stdin)
index = _BM25Index()
index.build([_extract_searchable_text(Tool(
    name=t["name"], description=t.get("description"), parameters=t["inputSchema"])) for t in tools])
print(json.dumps([[tools[at]["name"] for at in index.query(query, 5)] for query in queries]))
"""
EVERYTHING = Lease(name="all", goal="Search.", allow=("*",))
A_FEW = Lease(name="few", goal="Search.", allow=("ext.get*",))
PARTS = ("tuning", "held-out")


@dataclass(frozen=True)
class QuerySet:
    name: str
    tools: list[dict]
    rows: list[dict]


def read_set(folder: Path) -> QuerySet:
    tools = json.loads((folder / "tools.json").read_bytes())["tools"]
    lines = (folder / "queries.jsonl").read_bytes().splitlines()
    return QuerySet(folder.name, tools, [json.loads(line) for line in lines])


def part_of(row: dict) -> str:
    """Split by the right answers, which keeps a task and its steps in the same part."""
    return PARTS[hashlib.sha256(" ".join(sorted(row["relevant"])).encode()).digest()[0] % 2]


def mounted(server: str, tools: list[dict]) -> Iterator[Capability]:
    for tool in tools:
        name, summary = f"{server}.{tool['name']}", tool.get("description") or ""
        yield Capability(name, summary, Effect.UNKNOWN, tool["inputSchema"], prepare=None)


def catalogue_of(capabilities: Iterable[Capability]) -> Catalogue:
    catalogue = Catalogue()
    catalogue.provide("benchmark", capabilities)
    return catalogue


@contextmanager
def embedded(catalogue: Catalogue, given: argparse.Namespace) -> Iterator[None]:
    embedder = Embedder(given.model, given.cache)
    with catalogue.embedding(embedder):
        while catalogue.indexing:
            time.sleep(0.1)
        if embedder.error:
            raise SystemExit(embedder.error)
        yield


def found(catalogue: Catalogue, query: str, lease: Lease = EVERYTHING) -> list[str]:
    reply = discover(catalogue, lease, json.dumps({"query": query}).encode()).outcome
    return [card["name"].partition(".")[2] for card in reply.result["matches"]]


def hits(answered: list[tuple[dict, list[str]]]) -> tuple[float, ...]:
    pairs = [(names, set(row["relevant"])) for row, names in answered]
    return tuple(
        100 * statistics.mean(bool(right.intersection(names[:k])) for names, right in pairs)
        for k in (1, 5)
    )


def searches(tools: list[dict], queries: list[str], given: argparse.Namespace) -> dict:
    """Return the names that each kind of search finds for each query."""
    answers = {}
    if given.peer:
        sent = json.dumps([tools, queries]).encode()
        answers["fastmcp"] = json.loads(
            subprocess.check_output([given.peer, "-c", PEER], input=sent)
        )
    catalogue = catalogue_of(mounted("ext", tools))
    answers["Keywords"] = [found(catalogue, query) for query in queries]
    with embedded(catalogue, given):
        answers["With the extra"] = [found(catalogue, query) for query in queries]
    return answers


def accuracy(sets: list[QuerySet], given: argparse.Namespace) -> None:
    table = {part: {} for part in given.parts}
    for it in sets:
        rows = [row for row in it.rows if part_of(row) in table]
        for search, names in searches(it.tools, [row["query"] for row in rows], given).items():
            for part, by_search in table.items():
                answered = [(r, n) for r, n in zip(rows, names, strict=True) if part_of(r) == part]
                by_search.setdefault(search, []).append(hits(answered))
    for part, by_search in table.items():
        heads = [f"{it.name} ({sum(part_of(row) == part for row in it.rows)})" for it in sets]
        print(f"\n| hit@1 / hit@5, {part} | {' | '.join(heads)} | Mean |")
        print("|---" * (len(sets) + 2) + "|")
        for search, by_set in by_search.items():
            mean = map(statistics.mean, zip(*by_set, strict=True))
            cells = (f"{first:.1f} / {five:.1f}" for first, five in [*by_set, mean])
            print(f"| {search} | {' | '.join(cells)} |", flush=True)


def timed(what: str, work: Callable[[str], object], inputs: list[str]) -> None:
    work(inputs[0])
    times = []
    for text in inputs:
        began = time.perf_counter()
        work(text)
        times.append(1000 * (time.perf_counter() - began))
    slow = statistics.quantiles(times, n=20)[-1]
    print(f"| {what} | {statistics.median(times):.1f} ms | {slow:.1f} ms |", flush=True)


def speed(sets: list[QuerySet], given: argparse.Namespace) -> None:
    """The sets' tools, mounted under as many names as it takes."""
    tools = list({tool["name"]: tool for it in sets for tool in it.tools}.values())
    queries = [row["query"] for it in sets for row in it.rows][::5]
    copies = (it for copy in count() for it in mounted(f"ext{copy or ''}", tools))
    catalogue = catalogue_of(islice(copies, given.scale))
    typos = [it.name[:-3] + it.name[-2:] for it in islice(catalogue, 0, None, 100)]
    print(f"\n| Among {given.scale:,} | Median | 95th percentile |\n|---|---|---|")
    timed("Discover, keywords", lambda query: found(catalogue, query), queries)
    timed("Suggest for a misspelt name", lambda n: catalogue.nearest(n, EVERYTHING.offers), typos)
    with embedded(catalogue, given):
        timed("Discover, with the extra", lambda query: found(catalogue, query), queries)
        timed("The same, under a narrow lease", lambda q: found(catalogue, q, A_FEW), queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="a folder of sets")
    parser.add_argument("--peer", help="a Python that has fastmcp")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", type=Path, help="keeps embeddings between runs")
    parser.add_argument("--scale", type=int, default=10_000, help="capabilities, for the timings")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", choices=("accuracy", "speed"))
    given = parser.parse_args()
    if not (sets := [read_set(file.parent) for file in sorted(given.sets.glob("*/tools.json"))]):
        parser.error(f"no folder in {given.sets} holds a tools.json")
    with tempfile.TemporaryDirectory() as scratch:
        given.cache = given.cache or Path(scratch)
        if given.only != "speed":
            accuracy(sets, given)
        if given.only != "accuracy":
            speed(sets, given)


if __name__ == "__main__":
    main()
