import json

import pytest
from mcp.server.mcpserver import MCPServer
from mcp_types import ResourceLink

from fractal_librarian.service.http.server import in_background
from tests.upstreams.stage import Stage


@pytest.fixture
def stage(rig):
    server = MCPServer("docs", log_level="ERROR")
    server.resource("notes://plan", name="plan")(lambda: "Sort by year.")
    server.resource("notes://logo", name="logo", mime_type="image/png")(lambda: b"\0\0\0")
    server.resource("notes://day/{day}", name="day")(lambda day: f"Nothing on {day}.")
    for folder in (rig.source, rig.outside):
        (folder / "a b.txt").touch()
        server.resource((folder / "a b.txt").as_uri(), name=folder.name)(lambda: "In a file.")

    @server.tool(structured_output=False)
    def link():
        return ResourceLink(name="plan", uri="notes://plan")

    stage = Stage(rig)
    with in_background(server.streamable_http_app()) as url:
        stage.configure(docs={"url": f"{url}/mcp"})
        with stage.serving():
            yield stage


def test_resources_templates_and_links_are_read_as_the_lease_allows(stage):
    agent = stage.agent()
    listed = agent.invoke("docs.resources.list").result
    assert [found["name"] for found in listed["resources"]] == ["plan", "logo", "photos"]
    assert listed["templates"][0]["uriTemplate"] == "notes://day/{day}"
    assert agent.follow(agent.invoke("docs.link")).result == {"text": "Sort by year."}
    assert agent.invoke("docs.resources.read", uri="notes://logo").attachments[0].data == "AAAA"
    assert agent.invoke("docs.resources.read", uri="notes://no").error["code"] == "upstream_error"
    narrow = stage.agent(allow=["docs.link"])
    assert "resources.read" not in json.dumps(narrow.invoke("docs.link").as_json())
    assert narrow.invoke("docs.resources.read", uri="notes://plan").status == "denied"


def test_a_local_file_outside_the_lease_is_not_read_as_a_resource(stage):
    rig, agent = stage.rig, stage.agent(stop={"repeated_refusals": 0})
    inside, outside = ((folder / "a b.txt").as_uri() for folder in (rig.source, rig.outside))
    assert agent.invoke("docs.resources.read", uri=inside).result == {"text": "In a file."}
    for uri in (
        outside,
        outside.replace("file://", "FILE://localhost"),
        f"{outside}?x",
        f"{outside}/",
        f"{outside}/.",
        f"{outside}\x01",
        outside.replace("/", "\\"),
        outside.replace("file:///", "file:"),
        f"{rig.source.as_uri()}/%2e%2e/outside/a%20b.txt",
        str(rig.outside / "a b.txt"),
    ):
        assert agent.invoke("docs.resources.read", uri=uri).status == "denied"
