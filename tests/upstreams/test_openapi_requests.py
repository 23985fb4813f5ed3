"""What a service receives, compared with what its document describes."""

import json
from contextlib import ExitStack
from email import message_from_bytes

import pytest
from fastapi import FastAPI, Request, Response

from fractal_librarian.service.http.server import in_background
from tests.rig import eventually
from tests.upstreams.stage import KEY, Stage

TEXT, BINARY = {"type": "string"}, {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
LIST, MAP = ["a", "b"], {"x": 1, "y": 2}

app, received = FastAPI(), []


@app.post("/{path:path}")
async def record(request: Request):
    query = request.scope["query_string"].decode()
    target = request.scope["raw_path"].decode() + (f"?{query}" if query else "")
    received.append((target, request.headers, await request.body()))
    headers = {"Link": f'<{target}&page=2>; rel="next"', "X-Trace": "1", "X-Shelf": "7"}
    headers |= {"Retry-After": "9", "Set-Cookie": "a=b"}
    return Response("[]", 429 if "busy" in target else 200, headers, "application/json")


@pytest.fixture(scope="module")
def origin():
    with in_background(app) as url:
        yield url


@pytest.fixture
def serve(rig, origin):
    """Serves one operation as `shop.op`. Gives an agent, or the reason that it is not offered."""

    def run(path="/p", url=None, librarian=None, **operation):
        paths = {path: {"post": {"operationId": "op", **operation}}, "/ping": {"post": {}}}
        document = {"openapi": "3.1.0", "servers": [{"url": f"{origin}/live"}], "paths": paths}
        (file := rig.root / "shop.json").write_text(json.dumps(document))
        (stage := Stage(rig)).configure(shop={"openapi": str(file), "url": url})
        stack.enter_context(stage.serving())
        eventually(lambda: stage.offers("shop.post_ping"))
        received.clear()
        if librarian:
            assert not stage.offers("shop.op")
            return librarian("upstreams", "--json").json["servers"][0]["unusable"]["op"]
        return stage.agent()

    with ExitStack() as stack:
        yield run


def body(kind, schema, **more):
    return {"required": True, "content": {kind: {"schema": schema, **more}}}


def fields(**named):
    return {"type": "object", "properties": named}


@pytest.mark.parametrize(
    ("place", "style", "explode", "sent"),
    [
        ("path", "simple", False, ["a%2Cb", "a,b", "x,1,y,2"]),
        ("path", "simple", True, ["a%2Cb", "a,b", "x=1,y=2"]),
        ("path", "label", False, [".a%2Cb", ".a,b", ".x,1,y,2"]),
        ("path", "label", True, [".a%2Cb", ".a.b", ".x=1.y=2"]),
        ("path", "matrix", False, [";n=a%2Cb", ";n=a,b", ";n=x,1,y,2"]),
        ("path", "matrix", True, [";n=a%2Cb", ";n=a;n=b", ";x=1;y=2"]),
        ("query", "form", False, ["?n=a%2Cb", "?n=a,b", "?n=x,1,y,2"]),
        ("query", "form", True, ["?n=a%2Cb", "?n=a&n=b", "?x=1&y=2"]),
        ("query", "pipeDelimited", False, ["?n=a%2Cb", "?n=a%7Cb", "?n=x%7C1%7Cy%7C2"]),
        (
            "query",
            "deepObject",
            True,
            ["?n=a%2Cb", "?n%5B0%5D=a&n%5B1%5D=b", "?n%5Bx%5D=1&n%5By%5D=2"],
        ),
        ("header", "simple", True, ["a,b", "a,b", "x=1,y=2"]),
    ],
)
def test_each_style(serve, place, style, explode, sent):
    declared = {"name": "n", "in": place, "style": style, "explode": explode, "schema": {}}
    agent = serve("/{n}" if place == "path" else "/", parameters=[declared])
    for value in ("a,b", LIST, MAP):
        assert agent.invoke("shop.op", n=value).status == "ok"
    assert [target.removeprefix("/live/") or h["n"] for target, h, _ in received] == sent


def test_an_item_that_would_read_as_two_is_not_sent(serve):
    agent = serve(
        parameters=[{"name": "n", "in": "query", "style": "spaceDelimited", "schema": {}}]
    )
    assert (agent.invoke("shop.op", n=["a b"]).status, received) == ("invalid", [])


def test_an_operation_goes_to_its_own_server(serve):
    serve(servers=[{"url": "/staging"}]).invoke("shop.op")
    assert received[0][0] == "/staging/p"


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        ({"servers": [{"url": "https://other.test"}]}, "its own server, https://other.test"),
        ({"servers": [{"url": "/live/v2"}], "url": "/test"}, "its own server"),
        ({"parameters": [{"name": "sid", "in": "cookie", "required": True}]}, "the cookie sid"),
        ({"parameters": [{"name": "n", "in": "query", "style": "matrix"}]}, "style 'matrix'"),
        ({"requestBody": body("text/xml", fields(a=TEXT))}, "text/xml"),
        ({"requestBody": body("text/plain; charset=none", TEXT)}, "unknown encoding"),
    ],
)
def test_what_cannot_be_sent_is_listed_with_the_reason(serve, librarian, origin, operation, reason):
    url = operation.get("url") and origin + operation["url"]
    assert reason in serve(**operation | {"url": url}, librarian=librarian)


@pytest.mark.parametrize(
    ("described", "arguments", "kind", "sent"),
    [
        (body("*/*", fields(a=TEXT)), {"a": "b"}, "application/json", b'{"a":"b"}'),
        (body("application/xml", TEXT), {"body": "<a/>"}, None, b"<a/>"),
        (body("text/plain; charset=latin-1", TEXT), {"body": "é"}, None, b"\xe9"),
        (body(f"{FORM}; charset=UTF-8", fields(a=TEXT)), {"a": "é&"}, None, b"a=%C3%A9%26"),
        (
            body(
                FORM,
                fields(m={}, t={}),
                encoding={"m": {"style": "deepObject"}, "t": {"explode": False}},
            ),
            {"m": {"a": {"b": 1}}, "t": LIST},
            None,
            b"m%5Ba%5D%5Bb%5D=1&t=a,b",
        ),
        (
            body(
                "application/json",
                {"allOf": [fields(id={"readOnly": True}, a={}), {"required": ["id", "a"]}]},
            ),
            {"body": {"a": 1}},
            None,
            b'{"a":1}',
        ),
    ],
)
def test_each_body(serve, described, arguments, kind, sent):
    assert serve(requestBody=described).invoke("shop.op", **arguments).status == "ok"
    ((_, headers, content),) = received
    assert (headers["content-type"], content) == (kind or next(iter(described["content"])), sent)


def test_a_form_uploads_files_from_the_leases_roots_only(rig, serve):
    for folder in (rig.source, rig.outside):
        (folder / "a.png").write_bytes(b"\x89\0\xff")
    files = {"type": "array", "items": {"type": "string", "contentMediaType": "image/png"}}
    agent = serve(requestBody=body(MULTIPART, fields(files=files, about={})))
    assert agent.invoke("shop.op", files=[rig.source / "a.png"], about=MAP).status == "ok"
    assert agent.invoke("shop.op", files=[rig.source / "gone.png"]).status == "failed"
    assert agent.invoke("shop.op", files=[rig.outside / "a.png"]).status == "stopped"
    ((_, headers, content),) = received
    form = message_from_bytes(f"Content-Type: {headers['content-type']}\n\n".encode() + content)
    assert [
        (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
        for part in form.get_payload()
    ] == [("a.png", "image/png", b"\x89\0\xff"), (None, "application/json", b'{"x":1,"y":2}')]


@pytest.mark.parametrize(
    ("schema", "encoding"),
    [
        (fields(f={}, note=TEXT), {"f": {"contentType": "image/png, image/jpeg"}}),
        (fields(f=TEXT, note=TEXT), {"f": {"contentType": "image/*"}}),
        (
            fields(f={"oneOf": [BINARY, TEXT]}, note={}),
            {"note": {"contentType": "application/xml"}},
        ),
        (fields(note=TEXT) | {"additionalProperties": BINARY}, {}),
    ],
)
def test_a_file_is_uploaded_however_the_form_declares_it(rig, serve, schema, encoding):
    for folder in (rig.source, rig.outside):
        (folder / "a.png").write_bytes(b"\x89\0\xff")
    agent = serve(requestBody=body(MULTIPART, schema, encoding=encoding) | {"required": False})
    for folder, status in ((rig.source, "ok"), (rig.outside, "stopped")):
        sent = {"f": str(folder / "a.png"), "note": "Hi"}
        assert agent.invoke("shop.op", body=sent).status == status
    ((_, headers, content),) = received
    form = message_from_bytes(f"Content-Type: {headers['content-type']}\n\n".encode() + content)
    parts = {part.get_filename(): part.get_payload(decode=True) for part in form.get_payload()}
    assert parts == {"a.png": b"\x89\0\xff", None: b"Hi"}


def test_a_file_can_be_the_whole_body(rig, serve):
    (rig.source / "a.jpg").write_bytes(b"\xff\xd8")
    serve(requestBody=body("image/*", BINARY)).invoke("shop.op", body=rig.source / "a.jpg")
    ((_, headers, content),) = received
    assert (headers["content-type"], headers["content-length"], content) == (
        "image/jpeg",
        "2",
        b"\xff\xd8",
    )


def test_a_key_in_the_query_is_sent_and_stays_ours_and_useful_headers_come_back(serve, origin):
    listed = [
        {"name": name, "in": "query", "required": True, "schema": {}} for name in ("key", "q")
    ]
    responses = {"200": {"headers": {"X-Shelf": {}, "Set-Cookie": {}}}}
    agent = serve(url=f"{origin}/v1?key={KEY}", parameters=listed, responses=responses)
    link = '</v1/p?key=[secret]&q=a&page=2>; rel="next"'
    headers = {"link": link, "x-shelf": "7", "retry-after": "9"}
    assert agent.invoke("shop.op", q="a").result == {"http_headers": headers, "value": []}
    assert agent.invoke("shop.op", q={"key": "mine"}).status == "invalid"
    assert [target for target, _, _ in received] == [f"/v1/p?key={KEY}&q=a"]
    assert agent.invoke("shop.op", q="busy").error["http_headers"]["retry-after"] == "9"
