import json

import pytest

from fractal_librarian.evals.intervals import PairedCounts
from fractal_librarian.lab.experiments.classifiers import (
    STATE_ARMS,
    ResultClass,
    Thresholds,
    contrast,
    matching_classes,
    thesis,
)


def arms(*counts):
    return dict(zip(STATE_ARMS, counts, strict=True))


def test_the_published_counts_give_the_published_classes(librarian, tmp_path):
    counts = [(67, 70, 72, 75), (66, 69, 74, 74), (62, 71, 71, 73), (73, 70, 75, 75)]
    correct = {f"m{n}": arms(*row) for n, row in enumerate(counts)}
    (file := tmp_path / "counts.json").write_text(json.dumps({"n": 75, "correct": correct}))
    said = librarian("experiment", "classify", file, "--json").json
    assert [model["class"] for model in said["models"].values()] == [2, 1, 3, 0]
    assert said["outcome"] == "compression_finding_does_not_generalize"


@pytest.mark.parametrize(
    ("counts", "classes"),
    [
        ((55, 55, 58, 58), [1]),  # In floats, 0.58 - 0.55 is less than 0.03.
        ((55, 55, 57, 57), [4]),
        ((50, 53, 55, 55), [3]),
        ((50, 60, 51, 51), [3]),
        ((50, 53, 53, 56), [3, 2]),
        ((50, 53, 47, 60), [5, 3, 2]),
        ((50, 47, 50, 50), [0]),
    ],
)
def test_every_matching_class_is_listed_by_precedence(counts, classes):
    assert matching_classes(arms(*counts), 100, Thresholds()) == classes


@pytest.mark.parametrize(
    ("classes", "outcome"),
    [
        ((4, 5, 3), "thesis_does_not_generalize"),
        ((1, 2, 1, 3, 5), "thesis_partially_generalizes"),
        ((1, 1, 4, 4), "unclassified"),
        ((1, 3, 4), "unclassified"),
        ((0, 3), "compression_finding_does_not_generalize"),
        ((1, 2), "thesis_replicates_universally"),
        ((1, 0), "unclassified"),
    ],
)
def test_outcomes_across_models_are_taken_in_order(classes, outcome):
    assert thesis([ResultClass(n) for n in classes]) == outcome


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1]", "one JSON object"),
        ("{", "not valid JSON"),
        ('{"n": 0, "correct": {}}', "greater than or equal to 1"),
        ('{"n": true}', "whole number"),
        ('{"n": 5, "n": 6}', "twice"),
        ('{"n": 5, "correct": {"m": {"A": 1}}}', "needs the arms"),
        (json.dumps({"n": 5, "correct": {"m": arms(1, 2, 3, 6)}}), "6 correct of only 5"),
        (json.dumps({"n": 5, "correct": {"m": arms(1, 2, 3, 0.5)}}), "correct.m.C"),
    ],
)
def test_bad_counts_are_refused_with_the_cause(librarian, tmp_path, text, cause):
    (file := tmp_path / "counts.json").write_text(text)
    ran = librarian("experiment", "classify", file)
    assert ran.status == 2
    assert cause in ran.err


@pytest.mark.parametrize(
    ("table", "interval"),
    [((36, 12, 2, 0), (0.0569, 0.3404)), ((20, 12, 2, 16), (0.0562, 0.3292))],
)
def test_paired_intervals_agree_with_newcombes(table, interval):
    assert PairedCounts(*table).interval == pytest.approx(interval, abs=1e-4)


def test_one_lucky_answer_in_thirteen_is_no_lift():
    found = [contrast(PairedCounts(4, *n), Thresholds()) for n in ((1, 0, 8), (8, 0, 1), (0, 8, 1))]
    assert found == ["no_difference_shown", "helps", "hurts"]
