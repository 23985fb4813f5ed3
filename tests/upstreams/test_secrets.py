import json
import random
import string
from urllib.parse import quote_plus

import pytest

from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.facts import Operation
from fractal_librarian.service.wiring import make_broker
from fractal_librarian.upstreams.configuration import ServerEntry
from fractal_librarian.upstreams.secret_detection import secrets_of
from tests.upstreams.stage import KEY, Stage, tool

WORDS = "correct-horse"
RANDOM = "9f86d081884c7d659a2feaa0c55ad015"
UUID = "3f2b8c1e-7a4d-4e9b-b6c2-5d1a9e8f7c30"


def cleaned(text, **entry):
    return Secrets(secrets_of(ServerEntry(name="s", **entry))).remove_from(text)


def everywhere(name, value):
    """Each way in which an entry can give a value a name."""
    flag = "--" + name.lower().replace("_", "-")
    yield from ({table: {name: value}} for table in ("env", "headers", "filled"))
    yield {"url": f"https://auth.example/mcp?a=1&{name}={value}&b=2"}
    yield {"env": {"DSN": f"Server=db;{name}={value};Pooling=true"}}
    yield {"env": {"OPTIONS": json.dumps({"outer": {name: value}})}}
    for args in (
        ["run", "-e", f"{name}={value}", "image"],
        [f"--env={name}={value}"],
        [f"-e {name}={value}"],
        [flag, value],
        [f"{flag}={value}"],
        ["--header", f"{name}: {value}"],
        ["-c", f"{name}='{value}' server"],
        ["-c", f"server {flag} {value} --verbose"],
    ):
        yield {"args": args}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, WORDS) for name in ("GITHUB_TOKEN", "PGPASSWORD", "apiKey", "DB_PASS", "GH_PAT")),
        ("SECRET_KEY_BASE", WORDS),
        ("PASSWORD", "hunter2"),
        ("ACME", RANDOM),
        ("ACME", UUID),
    ],
)
def test_a_secret_is_found_wherever_it_is_configured(name, value):
    for entry in everywhere(name, value):
        assert cleaned(f"({value})", **entry) == "([secret])", entry


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_NAME", "customers"),
        ("TOOLSETS", "pull_requests"),
        ("AUTH_MODE", "interactive"),
        ("TOKEN_URL", "https://login.example/oauth2/token"),
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("MAX_TOKENS", "10000000"),
        ("TENANT_ID", UUID),
        ("ENGINE", "Meta-Llama-3.1-8B-Instruct-Q4_K_M"),
        ("APP_CREDENTIALS", "/in/a/container.json"),
        ("PASSWORD", "admin"),
        ("AUTH", "disabled"),
    ],
)
def test_a_setting_is_left_wherever_it_is_configured(name, value):
    for entry in everywhere(name, value):
        assert cleaned(value, **entry) == value, entry


@pytest.mark.parametrize(
    ("entry", "said", "shown"),
    [
        ({"args": ["pg://me:p%40ssword@db/customers"]}, "p@ssword customers", "[secret] customers"),
        ({"args": ["pg://reporting@db"]}, "reporting", "reporting"),
        ({"url": "http://me:pw@localhost"}, "Basic bWU6cHc=", "Basic [secret]"),
        ({"url": f"https://{RANDOM}@localhost"}, RANDOM, "[secret]"),
        (
            {"url": f"https://localhost/connect/{RANDOM}/sse"},
            f"connect/{RANDOM}",
            "connect/[secret]",
        ),
        ({"headers": {"A": f"Bearer {WORDS}"}}, WORDS, "[secret]"),
        ({"args": ["--header", f"Authorization:Bearer {WORDS}"]}, WORDS, "[secret]"),
        ({"args": ["-e", "PASSWORD=a b;c&d/e"]}, "a b;c&d/e a+b%3Bc%26d%2Fe", "[secret] [secret]"),
        ({"args": ["pg://me:half/half@db"]}, "half/half", "[secret]"),
        ({"url": "http://localhost:8080/package@1"}, "8080/package", "8080/package"),
        ({"env": {"DSN": f"me:{WORDS}@tcp(db)/shop"}}, WORDS, "[secret]"),
        ({"args": ["--user", f"me:{WORDS}"]}, WORDS, "[secret]"),
        ({"headers": {"Cookie": f"a=1; sid={WORDS}"}}, WORDS, "[secret]"),
        ({"args": ["server", RANDOM]}, RANDOM, "[secret]"),
        ({"args": ["-e", "GITHUB_TOKEN", "example/forge"]}, "example/forge", "example/forge"),
        ({"args": ["--oauth", "--read-only"]}, "--read-only", "--read-only"),
        ({"args": ["-v", "/srv/secrets:/run/secrets"]}, "/run/secrets", "/run/secrets"),
    ],
)
def test_urls_schemes_and_bare_arguments(entry, said, shown):
    assert cleaned(said, **entry) == shown


@pytest.mark.parametrize("alphabet", ["0123456789abcdef", string.ascii_letters + string.digits])
def test_nearly_every_random_key_is_found_without_a_name(alphabet):
    draw = random.Random(1)
    keys = ["".join(draw.choices(alphabet, k=32)) for _ in range(300)]
    assert sum(key in secrets_of(ServerEntry(name="s", args=[key])) for key in keys) >= 297


def test_a_password_that_is_also_a_name_alters_no_name_or_argument(rig):
    stage = Stage(rig)
    engine = {"type": "string", "enum": ["postgres"], "description": "As postgres."}
    schema = {"type": "object", "properties": {"postgres": engine}, "required": ["postgres"]}
    stage.lists(tool("postgres_query", inputSchema=schema))
    stage.configure(s={**stage.entry, "env": {"PGPASSWORD": "postgres"}})
    with stage.serving():
        assert stage.agent().invoke("s.postgres_query", postgres="postgres").status == "ok"
        offered = rig.broker.catalogue.get("s.postgres_query").input_schema
    assert offered["properties"] == {"postgres": {**engine, "description": "As [secret]."}}


def test_one_servers_secret_is_not_taken_out_of_anothers_reply(rig):
    stage = Stage(rig)
    stage.configure(s=stage.entry, other={**stage.entry, "env": {}})
    with stage.serving():
        agent = stage.agent()
        assert KEY in agent.invoke("other.echo", word=KEY).result["text"]
        assert KEY not in agent.invoke("s.echo", word=KEY).result["text"]


def test_a_file_that_holds_a_secret_is_paged_unchanged_and_not_stored(rig, librarian):
    rig.journal.secrets.add(password := f'{KEY}"')
    (rig.source / "long.env").write_text(text := f"KEY={password}\n" * 200)
    agent = rig.grant()
    receipt = agent.invoke("files.read", path=rig.source / "long.env").receipt
    pages = [agent.invoke("results.read", receipt=receipt)]
    while pages[-1].result["next_offset"]:
        pages.append(agent.follow(pages[-1]))
    assert json.loads("".join(page.result["text"] for page in pages))["text"] == text
    stored = librarian("journal", "export").out
    assert not any(KEY[:size] in stored or KEY[-size:] in stored for size in (len(KEY), 8))

    restarted = make_broker(rig.journal)
    sent = {"name": "results.read", "arguments": {"receipt": receipt}}
    assert restarted.answer(Operation.INVOKE, agent.mission, sent).error["code"] == "not_kept"


def test_redacting_a_result_erases_its_pages_and_no_others(rig, librarian):
    agent, receipts = rig.grant(), {}
    for word in ("diary", "recipe"):
        (rig.source / "long.txt").write_text(f"{word}\n" * 2000)
        receipts[word] = agent.invoke("files.read", path=rig.source / "long.txt").receipt
        page = agent.invoke("results.read", receipt=receipts[word], offset=100)
        assert word in agent.invoke("results.read", receipt=page.receipt).result["text"]
    assert librarian("journal", "redact", receipts["diary"], "--json").json["bodies"] == 6
    stored = librarian("journal", "export").out
    assert ("diary" in stored, "recipe" in stored) == (False, True)


@pytest.mark.parametrize("encode", [json.dumps, repr, quote_plus])
def test_a_secret_is_removed_however_the_server_escapes_it(encode):
    password = "pa\"ss\\word' 99é"
    assert "99" not in Secrets([password]).remove_from(encode(password))
