import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fractal_librarian.base.errors import InputError
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.file import read_lease
from fractal_librarian.service.authoring.drafting import draft_text
from tests.rig import Agent


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1))
def test_any_legal_path_survives_toml(name):
    (written,) = tomllib.loads(draft_text([f"/a/{name}"]))["sources"]
    assert written.strip().removesuffix("/") == f"/a/{name}"


@pytest.mark.parametrize(
    "name", ['a "b" \\n', "ends in a space ", "two\r\nlines", "{x} # 写真\x7f"]
)
def test_an_awkward_folder_is_the_one_that_the_agent_gets(rig, name):
    source, file = rig.folder(name), rig.root / "lease.toml"
    file.write_text(draft_text([str(source)]), encoding="utf-8")
    issued = operator_actions.grant(rig.journal, read_lease(file))
    agent = Agent(rig.broker, issued.mission, issued.token)
    assert agent.invoke("mission.status").result["sources"][0] == str(source)
    assert agent.invoke("files.list", path=source).status == "ok"


def test_only_a_draft_with_a_destination_archives():
    assert tomllib.loads(draft_text(["/a"], ["/b"]))["done_when"] == ["archive.verify"]
    assert "archive.*" not in tomllib.loads(draft_text(["/a"]))["allow"]


@pytest.mark.parametrize(("sources", "message"), [([], "at least one"), (["/\udcff"], "UTF-8")])
def test_what_cannot_be_drafted_is_refused(sources, message):
    with pytest.raises(InputError, match=message):
        draft_text(sources)
