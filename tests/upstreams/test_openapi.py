import base64
from typing import Annotated

import pytest
from fastapi import FastAPI, Form, Header, Query, Response
from pydantic import BaseModel

from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.service.http.server import in_background
from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.http_client import MAX_RESPONSE_BYTES
from fractal_librarian.upstreams.openapi.client import OpenApiClient
from tests.upstreams.linked import offer

KEY = "the-shops-secret-key"
YAML = """
openapi: 3.0.3
servers: [{url: "{origin}", variables: {origin: {default: "ORIGIN"}}}]
paths:
  /items/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      parameters:
        - {name: n, in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - {name: tag, in: query, schema: {type: string, nullable: true}}
  /broken:
    get: {parameters: [{$ref: "other.yaml#/a"}]}
components:
  parameters:
    name: {name: name, in: path, schema: {type: string, enum: [no, 2020-01-01]}}
"""


class Node(BaseModel):
    label: str
    children: list["Node"] = []


app = FastAPI()


@app.get("/items/{name}", operation_id="item")
def item(name: str, tag: Annotated[list[str], Query()] = [], note: str = Header("")):  # noqa: B006
    return {"name": name, "tag": tag, "note": note}


@app.post("/trees", operation_id="plant")
def plant(node: Node) -> Node:
    return node


@app.post("/sign", operation_id="sign")
def sign(who: Annotated[str, Form()]):
    return [who]


@app.get("/raw", operation_id="raw")
def raw(status: int = 200, size: int = 0, x_key: str = Header("")):
    if size:
        return Response(bytes(size), media_type="image/png")
    return Response(f"key: {x_key}", status, {"Location": "/items/moved"}, "text/plain")


@pytest.fixture(scope="module")
def shop():
    with in_background(app) as url:
        yield url


@pytest.fixture
def agent(rig, shop):
    link = OpenApiClient("shop", f"{shop}/openapi.json", None, {"X-Key": KEY}, 30, Secrets([KEY]))
    offer(rig, "shop", link.tools(), link.call)
    yield rig.grant(bind={"shop.*": {"*": "text"}})
    link.close()


def test_text_stays_text_in_every_place(agent):
    sent = {"name": "a?b#c %2e é", "tag": ["x&tag=y", "+ 1"], "note": "a: b"}
    assert agent.invoke("shop.item", **sent).result == sent
    assert agent.invoke("shop.sign", who="a&who=b").result == {"value": ["a&who=b"]}


@pytest.mark.parametrize(
    "arguments", [{"name": ".."}, {"name": "../raw"}, {"name": ""}, {"note": "a\r\nX-Key: b"}]
)
def test_a_value_that_would_leave_its_place_is_refused(agent, arguments):
    assert agent.invoke("shop.item", **{"name": "a", **arguments}).status == "invalid"


def test_a_recursive_body_is_sent_whole(agent):
    tree = {"label": "a", "children": [{"label": "b", "children": []}]}
    assert agent.invoke("shop.plant", **tree).result == tree


def test_our_header_is_sent_and_the_agent_neither_sets_nor_sees_it(agent):
    assert agent.invoke("shop.raw").result["text"] == "key: [secret]"
    assert agent.invoke("shop.raw", **{"x-key": "mine"}).status == "invalid"


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        ({"status": 401}, "stopped", "authentication"),
        ({"status": 307}, "failed", "redirect"),
        ({"status": 500}, "failed", "upstream_error"),
        ({"size": MAX_RESPONSE_BYTES + 1}, "failed", "too_large"),
    ],
)
def test_each_bad_answer_has_its_own_error(agent, arguments, status, code):
    reply = agent.invoke("shop.raw", **arguments)
    assert (reply.status, reply.error["code"]) == (status, code)


def test_an_image_comes_as_an_attachment(agent):
    (image,) = agent.invoke("shop.raw", size=3).attachments
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", bytes(3))


def test_a_yaml_file_of_version_3_0_serves_without_its_broken_operation(rig, shop):
    (file := rig.root / "shop.yaml").write_text(YAML.replace("ORIGIN", shop))
    link = OpenApiClient("shop", str(file), None, {}, 30, Secrets([KEY]))
    tool, broken = link.tools()
    assert "outside the document" in broken.unusable
    offer(rig, "shop", [tool], link.call)
    agent = rig.grant()
    assert agent.invoke("shop.get_items_name", name="no", n=1, tag=None).result["name"] == "no"
    assert agent.invoke("shop.get_items_name", name="2020-01-01", n=0).error["message"][:2] == "n:"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"swagger": "2.0", "paths": {}}', "not OpenAPI 3"),
        ("{: [", "not OpenAPI 3"),
        ('{"openapi": "3.1.0", "paths": {}}', "Give a base URL"),
    ],
)
def test_an_unusable_document_says_why(tmp_path, text, said):
    (file := tmp_path / "api.json").write_text(text)
    with pytest.raises(UpstreamError, match=said):
        OpenApiClient("shop", str(file), None, {}, 30, Secrets([KEY])).tools()


def test_a_fetched_document_cannot_send_our_headers_elsewhere(shop):
    with in_background(FastAPI(servers=[{"url": shop}])) as other:
        link = OpenApiClient(
            "shop", f"{other}/openapi.json", None, {"X-Key": KEY}, 30, Secrets([KEY])
        )
        with pytest.raises(UpstreamError, match="another host"):
            link.tools()
