"""Random histories of two cards and one archive, judged against a model that is a few dictionaries.

The second card holds its files in a Takeout zip.
For a longer run: ARCHIVE_SEQUENCES=2000 pytest tests/archive/test_properties.py
"""

import os
import shutil
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from blake3 import blake3
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from fractal_librarian.archive import decisions
from tests.archive.drives import Job, Steered, fill, jpeg, run_killed, xmp

# The dated photos have one size and one time, so that only their bytes tell them apart.
PHOTOS = [jpeg(salt=number) for number in range(6)] + [jpeg(None, number) for number in range(2)]
CONTENTS = [*PHOTOS, b"a note", b"a list", xmp("2001-02-03T04:05:06")]
NAMES = ["a.jpg", "A.JPG", "b.jpg", "a.xmp", "in/a.jpg", "in/c.jpg"]
ZIP = "takeout-001.zip"

cards, names, contents = st.sampled_from("xy"), st.sampled_from(NAMES), st.sampled_from(CONTENTS)
files = st.dictionaries(names, contents, min_size=1, max_size=4)
choice = st.integers(0, 20)
dates = st.sampled_from(["1998", "1998-07", "2020-11-17"])
layouts = st.sampled_from([None, None, "{year}", "{year}/{month}/{day}"])


def write_zip(path, members):
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    if members:
        with zipfile.ZipFile(path, "w") as file:
            for name, content in members.items():
                file.writestr(zipfile.ZipInfo(name, (2019, 3, 15, 12, 0, 0)), content)


class Archiving(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.jobs = {card: Job(self.root / card, self.root / "archive") for card in "xy"}
        self.archive = self.jobs["x"]
        self.on_card = {card: {} for card in "xy"}
        self.active = set()
        """The cards that were classified to the end, and not retired since."""
        self.owed = {card: set() for card in "xy"}
        """The contents that a finished classify saw, and that the operator has not given up."""

    def stored(self):
        return set(self.archive.stored().values())

    def write(self, card, wanted):
        source = self.jobs[card].source
        if card == "y":
            write_zip(source / ZIP, wanted)
        else:
            for name in self.on_card[card].keys() - wanted.keys():
                (source / name).unlink()
            fill(source, dict(wanted.items() - self.on_card[card].items()))
        self.on_card[card] = wanted

    @initialize(x=files, y=files)
    def begin(self, x, y):
        self.write("x", x)
        self.write("y", y)
        self.classify("x", None)

    @rule(card=cards, name=names, content=contents)
    def add_or_edit(self, card, name, content):
        self.write(card, self.on_card[card] | {name: content})

    @rule(card=cards, which=choice, to=st.none() | names)
    def rename_or_remove(self, card, which, to):
        if wanted := dict(self.on_card[card]):
            content = wanted.pop(sorted(wanted)[which % len(wanted)])
            self.write(card, wanted | ({to: content} if to else {}))

    @rule(card=cards, other=st.just({}) | files)
    def wipe_or_swap(self, card, other):
        self.write(card, {})
        self.write(card, other)

    @rule(which=choice, how=st.sampled_from(["move", "rot", "delete"]))
    def tamper_with_a_copy(self, which, how):
        if not (copies := sorted(self.archive.stored())):
            return
        copy = self.archive.destination / copies[which % len(copies)]
        content = copy.read_bytes()
        copy.unlink()
        if how == "move":
            fill(self.archive.destination, {f"by hand/{blake3(content).hexdigest(4)}": content})
        elif how == "rot":
            copy.write_bytes(content[:-1] + b"?")

    @rule(card=cards, limit=st.none() | st.integers(1, 2))
    def classify(self, card, limit):
        if self.on_card[card] and self.jobs[card].classify(limit=limit).walk_ended:
            self.saw(card)

    def saw(self, card):
        self.active.add(card)
        self.owed[card] |= set(self.on_card[card].values())

    @rule(limit=st.none() | st.integers(1, 2))
    def copy(self, limit):
        before, moving = self.archive.stored(), self.is_moving()
        self.archive.copy(limit=limit)
        after = self.archive.stored()
        assert Counter(after.values()) >= Counter(before.values())
        # Only a damaged copy, or the old version of a sidecar, gives up its name.
        moved = [path for path, content in before.items() if after.get(path) != content]
        assert moving or all(p.endswith(".xmp") or before[p] not in CONTENTS for p in moved)

    def is_moving(self):
        return (self.archive.destination / "_audit/moving.jsonl").exists()

    def rearrange(self, command, moment):
        """Whether the command ends or is killed, the archive holds the same files."""
        before = Counter(self.archive.stored().values())
        result = command() if moment is None else run_killed(moment, command) and None
        assert Counter(self.archive.stored().values()) == before
        return result

    @rule(which=choice, whole_folder=st.booleans(), date=dates, moment=st.none() | choice)
    def redate(self, which, whole_folder, date, moment):
        if self.is_moving() or not (stored := self.archive.stored()):
            return
        path = sorted(stored)[which % len(stored)]
        given = Path(path).parent if whole_folder else path
        preview = self.archive.redate(given, date, dry_run=True)
        assert self.archive.stored() == stored
        result = self.rearrange(lambda: self.archive.redate(given, date), moment)
        if result and not result.problems:
            assert result.moves == preview.moves
            now = {move.path: move.destination for move in result.moves}.get(path, path)
            assert now.startswith(date[:4])
            assert self.archive.stored()[now] == stored[path]
            if stored[path] in PHOTOS and not path.endswith(".xmp"):
                assert now not in [move.path for move in self.archive.refile(dry_run=True).moves]

    @rule(layout=layouts, moment=st.none() | choice)
    def refile(self, layout, moment):
        if self.rearrange(lambda: self.archive.refile(layout=layout), moment):
            assert not self.archive.refile().moves

    @rule()
    def verify_a_sample(self):
        assert not self.archive.verify(sample="50%").complete

    @rule(card=cards)
    def import_card(self, card):
        if self.on_card[card]:
            assert self.jobs[card].import_().check.safe
            assert set(self.on_card[card].values()) <= self.stored()
            self.saw(card)

    @rule(card=cards, moment=st.integers(0, 30))
    def kill_an_import(self, card, moment):
        run_killed(moment, self.jobs[card].import_)

    @rule(card=cards)
    def check(self, card):
        if self.on_card[card]:
            found, stored = self.jobs[card].check(), self.stored()
            missing = {
                name for name, content in self.on_card[card].items() if content not in stored
            }
            assert found.safe == (not found.missing)
            assert {path.removeprefix(f"{ZIP}/") for path in found.missing} == missing
            assert found.counts.stored + found.counts.missing == len(self.on_card[card])

    @rule()
    def verify(self):
        self.verified()

    def verified(self):
        proof = self.archive.verify()
        if proof.complete:
            needed = [*self.owed.values(), *(self.on_card[card].values() for card in self.active)]
            assert set().union(*needed) <= self.stored()
        return proof

    @rule()
    def follow_the_advice(self):
        for _ in range(12):
            proof = self.verified()
            if proof.complete:
                return
            if proof.remaining == "classify":
                self.classify(next(Path(r.source).name for r in proof.runs if r.to_classify), None)
            elif proof.remaining == "copy":
                self.copy(None)
            elif proof.problems:
                self.give_up(proof.problems)
            else:
                self.retire(next(run for run in proof.runs if run.state == "away"))
        pytest.fail(f"The advice led nowhere: {proof}")

    def give_up(self, problems):
        """The model forgives what the operator's log names, and only what is really nowhere."""
        assert {problem.fix for problem in problems} == {"waive"}
        paths = [Path(each.source or self.archive.destination, each.path) for each in problems]
        logs = self.archive.destination.glob("_audit/*/decisions.jsonl")
        before = {log: log.stat().st_size for log in logs}
        decisions.waive(self.archive.destination, paths, "lost", Steered())
        logs = self.archive.destination.glob("_audit/*/decisions.jsonl")
        added = "".join(log.read_text()[before.get(log, 0) :] for log in logs)
        given_up = {content for content in CONTENTS if blake3(content).hexdigest() in added}
        assert given_up
        assert not given_up & self.stored()
        assert not any(given_up & set(self.on_card[card].values()) for card in self.active)
        self.owed = {card: owed - given_up for card, owed in self.owed.items()}

    def retire(self, run):
        card = Path(run.source).name
        assert not self.on_card[card]
        decisions.retire(self.archive.destination, run.run, "wiped", Steered())
        self.active.discard(card)
        self.owed[card] &= self.stored()

    def teardown(self):
        try:
            if self.archive.destination.exists():
                self.follow_the_advice()
        finally:
            shutil.rmtree(self.root)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_safe_and_complete_are_true_and_the_advice_always_reaches_complete(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No power is cut here.
    run_state_machine_as_test(
        Archiving,
        settings=settings(
            max_examples=int(os.environ.get("ARCHIVE_SEQUENCES", "40")),
            stateful_step_count=20,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
