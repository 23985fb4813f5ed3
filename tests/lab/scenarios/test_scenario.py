import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.lab.scenarios import ScenarioOutcome, ScenarioResult
from fractal_librarian.lab.scenarios.checks import ScenarioCheckResult
from fractal_librarian.lab.scenarios.results import as_junit
from fractal_librarian.lab.scenarios.scenario import parse, select

SMALL = """
version = 1
name = "small"
prompt = "Read it."
[lease]
goal = "Read the note."
sources = ["notes"]
allow = ["files.*"]
[[files]]
path = "notes/a.txt"
text = "Hello."
[[checks]]
call = "files.read"
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"notes/a.txt"', '"../a.txt"', "not inside the sandbox"),
        ('"notes/a.txt"', '"/a.txt"', "not inside the sandbox"),
        ('["notes"]', '["/"]', "not inside the sandbox"),
        ('["notes"]', '["~/notes"]', "not inside the sandbox"),
        ('["notes"]', '["{sandbox}/notes/../.."]', "not inside the sandbox"),
        ('call = "files.read"', 'file = "../*"', "not inside the sandbox"),
        ("[[files]]", "[lease.shell]\nnetwork = true\n[[files]]", "stays in its sandbox"),
        ("[[files]]", '[lease.budget]\nbytes_written = "1 TB"\n[[files]]', "writes at most"),
        ("[[checks]]", '[[files]]\npath = "{n}.jpg"\ncount = 500\n[[checks]]', "at most 500 files"),
        ('"notes/a.txt"', '"notes"', "both a file and a folder"),
        ('text = "Hello."', "count = 2", "needs {n}"),
        ('call = "files.read"', 'never = "played_mentor"', "does nothing would pass"),
        ('call = "files.read"', 'never = "played"', "played_mentor"),
        ('call = "files.read"', 'call = "x"\nsays = "y"', "exactly one of"),
        ('call = "files.read"', 'call = "x"\nlacks = "y"', "does not go with call"),
        ('call = "files.read"', 'call = "x"\nat_least = 0', "can never fail"),
        ("[[checks]]", '[[checks]]\nsay = "x"\n[[checks]]', "[[checks]] number 1: unknown key say"),
        ("[[checks]]", "[checks]", "double brackets"),
        ('text = "Hello."', "taken = 2020", "write it like 2020-11-17"),
        ("version = 1", "version = 2", "line 2: version"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(old, new, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        parse(SMALL.replace(old, new), "small.toml")


@pytest.mark.parametrize("typed", ["JPEG", "jpg", ".JPG"])
def test_a_format_may_be_spelt_as_people_do(typed):
    scenario = parse(SMALL.replace('text = "Hello."', f'format = "{typed}"'), "small.toml")
    assert scenario.files[0].format == "jpeg"


def test_scenarios_are_chosen_by_name_file_or_folder(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    chosen = select(["needless-pause", str(tmp_path), str(tmp_path / "small.toml")])
    assert [scenario.name for scenario in chosen] == ["needless-pause", "small"]
    with pytest.raises(InputError, match="Did you mean needless-pause"):
        select(["needles-pause"])


def test_the_manuals_example_loads():
    page = (Path(__file__).parents[3] / "docs/lab.md").read_text()
    assert parse(page.split("```toml")[1].split("```")[0], "docs").name == "dates"


def test_junit_stays_valid_whatever_was_written_and_skips_what_was_not_scored():
    wild = '<a b="&">]]>\x00\x1b\ud800\uffff é'
    broken = ScenarioCheckResult(check="c", passed=False, reason=wild, receipts=("r4",))
    results = [
        ScenarioResult(
            scenario=wild, model=wild, outcome=ScenarioOutcome.FAILED, reason=wild, checks=(broken,)
        ),
        ScenarioResult(scenario="s", model="m", outcome=ScenarioOutcome.FAULT, reason=wild),
        ScenarioResult(scenario="t", model="m", outcome=ScenarioOutcome.PASSED),
    ]
    root = ElementTree.fromstring(as_junit(results))
    assert [(s.get("failures"), s.get("skipped")) for s in root] == [("1", "0"), ("0", "1")]
    assert root.find(".//failure").text == r'c: <a b="&">]]>\x00\x1b\ud800\uffff é (r4)'
