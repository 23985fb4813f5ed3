import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.authoring.drafting import draft_text

ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "examples/leases/lease.schema.json"
EXAMPLES = sorted(SHIPPED.parent.glob("*.toml"))
BASE = {"name": "n", "goal": "g", "allow": ["a"]}


@pytest.fixture
def editor():
    return Draft202012Validator(json.loads(SHIPPED.read_text()))


def test_the_shipped_schema_is_what_lease_schema_prints(librarian):
    shipped = json.loads(SHIPPED.read_text())
    Draft202012Validator.check_schema(shipped)
    assert librarian("lease", "schema").json == shipped


def test_the_examples_the_manual_and_a_draft_fit_the_schema(editor):
    manual = re.search("```toml\n(.*?)```", (ROOT / "docs/leases.md").read_text(), re.DOTALL)[1]
    assert len(EXAMPLES) >= 3
    for text in (*map(Path.read_text, EXAMPLES), manual, draft_text(["/a"], ["/b"])):
        editor.validate(tomllib.loads(text))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_can_be_granted(rig, librarian, monkeypatch, example):
    monkeypatch.setenv("HOME", str(rig.folder("me/Pictures").parent))
    assert librarian("lease", "grant", example).status == 0


@pytest.mark.parametrize(
    "terms", [{"allow": "a"}, {"difficulty": 2}, {"budget": {"calls": "5,000"}}]
)
def test_an_editor_accepts_the_spellings_that_the_reader_does(editor, terms):
    Lease(**BASE | terms)
    editor.validate(BASE | terms)


@pytest.mark.parametrize("terms", [{"sorces": []}, {"stop": {"x": 1}}, {"bind": {"a": {"p": "x"}}}])
def test_an_editor_marks_mistakes(editor, terms):
    assert not editor.is_valid(BASE | terms)
