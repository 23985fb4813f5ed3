import pytest

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.requests import OPERATION_TOOLS
from fractal_librarian.broker.search.token_cost import as_tool, estimate_tokens, operations_cost
from fractal_librarian.journal import to_json
from fractal_librarian.lease.facts import Effect


def tool(name, summary, arguments=()):
    schema = {"properties": {a: {"type": "string"} for a in arguments}, "required": list(arguments)}
    return Capability(name, summary, Effect.READ, schema, prepare=None)


def discover(agent, query):
    return agent.send("discover", {"query": query})


def names(agent, query):
    return [match["name"] for match in discover(agent, query).result["matches"]]


@pytest.mark.parametrize(
    ("summary", "query"),
    [
        ("Rotate a photo.", "photos"),
        ("Повернуть фотографию.", "ФОТОГРАФИИ"),
        ("查询城市的天气预报", "明天北京天气怎么样"),
        ("写真を回転する", "写真"),
        ("사진을 회전합니다", "사진"),
        ("मौसम की जानकारी", "मौसम"),
        ("Prévisions météo", "meteo"),
        ("Calls getHTTPHeaders.", "http header"),
    ],
)
def test_words_are_found_in_any_script(rig, summary, query):
    rig.offer(tool("x.other", "Send mail. 发送邮件. Послать письмо."), tool("x.it", summary))
    assert names(rig.grant(allow=["x.*"]), query) == ["x.it"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("what is in this folder", "files.list"),
        ("how many files are there", "files.inventory"),
        ("compute a checksum", "files.hash"),
        ("save a note", "files.write"),
        ("run a command", "shell.run"),
        ("what is my goal", "mission.status"),
        ("I am done", "mission.complete"),
        ("organize pictures by date", "archive.classify"),
        ("files.stat", "files.stat"),
        ("change the port in config.ini", "files.edit"),
        ("add a line to notes.txt", "files.edit"),
        ("fix the failing test in calc.py", "files.edit"),
        ("move notes.txt to archive/", "files.move"),
    ],
)
def test_built_ins_are_found_by_natural_queries(rig, query, name):
    assert name in names(rig.grant(), query)[:2]


@pytest.mark.parametrize(
    "query",
    [
        "open weather.txt",
        "Open '/srv/weather/forecast.TXT'.",
        r"open C:\weather\forecast.tar.gz",
        "open weather-prévisions.md, please",
        "打开weather.txt的内容",
    ],
)
def test_a_named_file_counts_as_a_file_more_than_as_its_words(rig, query):
    rig.offer(tool("x.forecast", "Weather."), tool("x.view", "View a file."))
    assert names(rig.grant(allow=["x.*"]), query)[:2] == ["x.view", "x.forecast"]


@pytest.mark.parametrize(
    "query", ["weather.com", "https://weather.com/a.html", "weather.csv.example", "Weather.js"]
)
def test_what_may_not_be_a_file_keeps_its_words(rig, query):
    rig.offer(tool("x.forecast", "Weather."), tool("x.view", "View a file."))
    assert names(rig.grant(allow=["x.*"]), query)[0] == "x.forecast"


def test_a_very_long_query_is_cut(rig):
    found = names(rig.grant(), "checksum " + "zzz " * 5000 + "cancel job")
    assert found[0] == "files.hash"
    assert "jobs.cancel" not in found


def test_a_weak_best_match_is_called_weak_and_points_to_the_mentor(rig):
    agent = rig.grant()
    weak = discover(agent, "book a flight to Lisbon and save money")
    assert weak.result["matches"]
    assert "weak" in weak.next
    assert "mentor.ask" in weak.next
    assert "weak" not in discover(agent, "cancel a job").next


def test_what_is_denied_moves_no_score_and_crowds_out_no_suggestion(rig):
    agent = rig.grant(deny=["secret.*", "files.hosh*"])
    before = discover(agent, "hash a file").result
    rig.offer(*(tool(f"files.hosh{n}", "Hash a file.") for n in range(50)), tool("secret.x", "Y."))
    assert discover(agent, "hash a file").result == before
    assert "secret.x" not in names(agent, "secret.x")
    suggested = agent.invoke("files.hosh").error["suggestions"]
    assert suggested[0] == "files.hash"
    assert not any("hosh" in name for name in suggested)


def test_a_lease_is_asked_about_each_name_once(rig):
    asked = []

    def offered(name):
        asked.append(name)
        return False

    catalogue = rig.broker.catalogue
    assert catalogue.search("file", offered, 5) == catalogue.nearest("files.lst", offered) == []
    assert len(asked) == len(list(catalogue))


@pytest.mark.parametrize(
    "summary", ["Lists the deployment's reviewers. " * 30, "查询部署记录" * 90]
)
def test_five_wordy_matches_fit_in_400_tokens(rig, summary):
    stem = "enterprise-cloud.list_pending_deployment_protection_rule_reviews"
    arguments = [f"organization_identifier_{n}" for n in range(40)]
    rig.offer(*(tool(f"{stem}_{n}", summary, arguments) for n in range(5)))
    reply = discover(rig.grant(), "pending deployment protection reviews")
    assert [match["name"] for match in reply.result["matches"]] == [f"{stem}_{n}" for n in range(5)]
    assert all(match["summary"].startswith(summary[:10]) for match in reply.result["matches"])
    assert estimate_tokens(to_json(reply.as_json())) <= 400


def test_the_permanent_surface_is_small():
    assert operations_cost().characters <= 950
    for name, it in OPERATION_TOOLS.items():
        assert len(to_json(as_tool(name, it.description, it.schema))) < 400
