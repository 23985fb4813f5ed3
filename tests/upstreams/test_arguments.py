import pytest

from fractal_librarian.broker.replies import Invalid
from fractal_librarian.upstreams.arguments import ArgumentValidator

TEXT = {"type": "string"}
EDITS = {
    "type": "object",
    "properties": {"path": TEXT, "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}}},
    "required": ["path"],
    "$defs": {"edit": {"type": "object", "properties": {"old": TEXT}, "required": ["old"]}},
}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"file_path": "/a"}, "There is no argument 'file_path'; use 'path'."),
        ({}, "'path' is required."),
        ({"path": 1}, "path: 1 is not of type 'string'."),
        ({"path": "/a", "edits": [{"old": "", "all": 1}]}, "edits has no 'all'; it takes old."),
        ({"path": "/a", "edits": [{}]}, "edits.0: 'old' is a required property."),
    ],
)
def test_a_wrong_call_is_told_what_is_wrong(arguments, said):
    with pytest.raises(Invalid) as caught:
        ArgumentValidator("fs.edit", EDITS).check(arguments)
    assert str(caught.value) == said


@pytest.mark.parametrize(
    "opening",
    [
        {"additionalProperties": TEXT},
        {"patternProperties": {"^x": TEXT}},
        {"allOf": [{"properties": {"x": TEXT}}]},
    ],
)
def test_a_name_that_the_schema_takes_passes_and_is_still_checked(opening):
    checker = ArgumentValidator("a.b", {"type": "object", "properties": {}, **opening})
    checker.check({"x": "text"})
    with pytest.raises(Invalid, match="x: 1 is not"):
        checker.check({"x": 1})


def test_a_tool_without_arguments_takes_none():
    with pytest.raises(Invalid, match="no argument 'x'"):
        ArgumentValidator("a.b", {"type": "object"}).check({"x": 1})


@pytest.mark.parametrize("label", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_draft_7_is_read_whether_or_not_it_says_so(label):
    checker = ArgumentValidator("a.b", {**label, "properties": {"pair": {"items": [TEXT, TEXT]}}})
    with pytest.raises(Invalid, match=r"pair\.1"):
        checker.check({"pair": ["a", 2]})


@pytest.mark.parametrize(
    "schema", [[], {"type": "array"}, {"required": True}, {"properties": {"a": {"type": "str"}}}]
)
def test_a_plainly_invalid_schema_is_refused_at_once(schema):
    with pytest.raises(ValueError, match="its "):
        ArgumentValidator("a.b", schema)


@pytest.mark.parametrize("part", [{"minLength": "x"}, {"$ref": "#/nowhere"}])
def test_a_deeper_flaw_fails_the_call(part):
    with pytest.raises(Invalid, match="schema is broken"):
        ArgumentValidator("a.b", {"properties": {"a": part}}).check({"a": "x"})


def test_a_reference_outside_the_schema_is_not_fetched(tmp_path):
    (tmp_path / "text.json").write_text('{"type": "string"}')
    schema = {"properties": {"a": {"$ref": (tmp_path / "text.json").as_uri()}}}
    with pytest.raises(Invalid, match="does not contain"):
        ArgumentValidator("a.b", schema).check({"a": "x"})


@pytest.mark.parametrize(
    ("part", "good", "bad"),
    [
        ({"pattern": r"^[\p{L} ]+$"}, "Café du coin", "R2"),
        ({"pattern": r"^(?<year>\d{4})$"}, "1998", "98"),
        ({"patternProperties": {r"^\p{Lu}": {"type": "integer"}}}, {"É": 1}, {"É": "x"}),
        (
            {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
            {"É": 1},
            {"é": 1},
        ),
        ({"type": "string", "pattern": "("}, "left for the server to check", 1),
    ],
)
def test_javascript_patterns_are_enforced(part, good, bad):
    validator = ArgumentValidator("s.t", {"type": "object", "properties": {"a": part}})
    validator.check({"a": good})
    with pytest.raises(Invalid) as raised:
        validator.check({"a": bad})
    assert raised.value.error["code"] != "broken_schema"
