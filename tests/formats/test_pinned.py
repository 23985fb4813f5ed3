"""What each release wrote can still be read in full. If a test here fails, fix the reader."""

import gzip
import importlib
import json
import shutil
import tomllib
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

import fractal_librarian
from fractal_librarian.evals.forge import export
from fractal_librarian.journal import verify
from fractal_librarian.journal.entries import FACT_KINDS, UnknownFact, unseal
from fractal_librarian.lab.experiments import registration
from fractal_librarian.lab.experiments.plan import read_plan
from fractal_librarian.lab.experiments.storage import ExperimentFolder
from fractal_librarian.lab.scenarios import scenario
from fractal_librarian.lease.file import read_lease
from fractal_librarian.service import wiring
from fractal_librarian.service.settings import home, read_settings

PACKAGE = Path(fractal_librarian.__file__).parent
RELEASES = sorted(path for path in (Path(__file__).parent / "pinned").iterdir() if path.is_dir())
FIRST = RELEASES[0].with_name("0.1.0")

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def kinds():
    """Every kind of fact that the package declares. A kind is known once its module is loaded."""
    for path in PACKAGE.rglob("*.py"):
        if "kind: ClassVar" in path.read_text():
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            importlib.import_module(".".join(parts))
    return {kind for kind, fact in FACT_KINDS.items() if fact.__module__.startswith(PACKAGE.name)}


def restore(release, folder):
    folder.mkdir(mode=0o700)
    (folder / "journal.db").write_bytes(gzip.decompress((release / "journal.db.gz").read_bytes()))
    return wiring.open_journal(folder)


def envelopes(journal):
    with journal.reading() as reader:
        return [json.loads(stored.envelope) for stored in reader.stored()]


def trimmed(today, pinned):
    """Today's value, without the keys that were added since."""
    if isinstance(today, dict) and isinstance(pinned, dict):
        return {key: trimmed(today[key], pinned[key]) for key in today.keys() & pinned.keys()}
    if isinstance(today, list) and isinstance(pinned, list) and len(today) == len(pinned):
        return list(map(trimmed, today, pinned))
    return today


def test_every_kind_of_fact_has_a_pinned_sample(kinds, tmp_path):
    journals = [restore(release, tmp_path / release.name) for release in RELEASES]
    assert kinds == {envelope["kind"] for journal in journals for envelope in envelopes(journal)}


@each_release
def test_every_fact_is_read_with_all_its_fields(release, kinds):
    for envelope in envelopes(restore(release, home())):
        fact = unseal(envelope).fact
        assert not isinstance(fact, UnknownFact), envelope["kind"]
        assert trimmed(fact.model_dump(mode="json"), envelope["fact"]) == envelope["fact"]


@each_release
def test_the_chain_verifies_and_the_views_rebuild(release, kinds):
    journal = restore(release, home())
    head = json.loads((release / "forge-ledger.json").read_text())["journal_head"]
    found = verify(journal)
    assert (found.problems, found.head) == ((), head)
    with journal.writing() as writer:
        writer.rebuild(everything=True)
    assert verify(journal) == found


@each_release
def test_the_journal_takes_new_entries_and_holds_no_working_token(release, librarian):
    journal = restore(release, home())
    before = verify(journal)
    assert librarian("token", "list", "--json").json["tokens"] == []
    assert librarian("token", "create", "mentor").status == 0
    after = verify(journal, before.head)
    assert (after.problems, after.entries) == ((), before.entries + 1)


@each_release
def test_the_ledger_fits_the_schema_and_is_what_its_journal_still_gives(release, librarian):
    restore(release, home())
    pinned = json.loads((release / "forge-ledger.json").read_text())
    jsonschema.validate(pinned, json.loads(export.schema_text()))
    assert trimmed(librarian("forge", "export", "--json").json, pinned) == pinned


def test_the_readers_give_the_first_journals_figures(librarian):
    assert verify(restore(FIRST, home())).entries == 303
    missions = librarian("lease", "list", "--json").json["missions"]
    assert {mission["mission"]: mission["state"] for mission in missions} == {
        "sample-1": "revoked",
        "sample-2": "complete",
        "sample-3": "complete",
        "sample-review-1": "revoked",
        "chat-1": "imported",
        "pinned-1": "revoked",
    }
    review = librarian("review", "show", "sa1", "--json").json
    assert [review[key] for key in ("phase", "version", "stage")] == ["reap", 2, "PP"]
    rate = librarian("trace", "first-mutate", "--all", "--json").json
    assert (rate["judged"], rate["verified"]) == (3, 1)
    beliefs = librarian("trace", "beliefs", "sample-2", "--json").json["beliefs"]
    assert [belief["type"] for belief in beliefs] == ["validation_complete"]
    assert len(librarian("mentor", "inbox", "--all", "--json").json["questions"]) == 3
    for mission in missions:
        assert librarian("forge", "card", mission["mission"]).status == 0


@each_release
def test_the_verifier_reads_the_archive_back_and_sees_damage(release, librarian, tmp_path):
    archive = shutil.copytree(release / "archive", tmp_path / "archive")
    (manifest,) = archive.glob("_audit/*/manifest.jsonl")
    records = [json.loads(line) for line in manifest.read_text().splitlines()]
    copies = Counter(record["destination"] for record in records)
    found = librarian("archive", "verify", archive, "--json").json
    assert (found["ok"], found["problems"]) == (True, [])
    assert (found["records"], found["copies_checked"]) == (copies.total(), len(copies))

    (archive / records[0]["destination"]).write_bytes(b"other bytes")
    assert librarian("archive", "verify", archive, "--json").json["corrupt"]


def test_the_first_lease_settings_and_scenario_mean_what_they_meant():
    lease = read_lease(FIRST / "lease.toml")
    assert lease.sources == (str(FIRST.resolve() / "photos"),)
    assert (lease.budget.calls, lease.budget.bytes_written) == (50, 2_000_000)
    assert (lease.ask, lease.deny) == (("files.write",), ("shell.run",))
    assert (lease.stop.corruption, lease.stop.repeated_refusals) == (False, 4)
    settings = read_settings(FIRST)
    assert (settings.server.port, settings.upstreams.max_connections) == (8421, 4)
    assert scenario.read(FIRST / "scenario.toml").name == "file-time-as-metadata"


@each_release
def test_what_people_write_is_still_accepted(release):
    for name, read in {
        "lease.toml": read_lease,
        "settings.toml": lambda path: read_settings(path.parent),
        "scenario.toml": scenario.read,
        "experiment/plan.toml": read_plan,
    }.items():
        path = release / name
        assert read(path).version == tomllib.loads(path.read_text())["version"]


@each_release
def test_the_locked_plan_still_matches_its_hash_and_its_file(release):
    folder = ExperimentFolder(release / "experiment")
    assert registration.load(folder).plan == read_plan(folder.plan)


def test_the_first_plan_gives_its_cells():
    assert len(registration.load(ExperimentFolder(FIRST / "experiment")).cells()) == 78
