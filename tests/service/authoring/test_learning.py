"""A learnt lease lets its own job run again, and refuses what the job never did."""

import json
import tomllib

import pytest

from fractal_librarian.broker.replies import Done
from fractal_librarian.journal import redact
from fractal_librarian.service.authoring.learning import learn
from fractal_librarian.service.hook.decision import clear
from fractal_librarian.service.missions import leases
from fractal_librarian.upstreams.client import UpstreamTool
from tests.rig import Agent
from tests.upstreams.linked import offer

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
TOOLS = {
    "post": {
        "to": TEXTS,
        "bcc": TEXTS,
        "line": {**TEXT, "description": "A short note for the reader."},
        "messageId": TEXT,
        "files": {"type": "array", "items": {"type": "object"}},
    },
    "pay": {"payee": TEXT, "cents": WHOLE, "account": WHOLE, "due": TEXT, "urgent": {}},
    "do": {"x": {}, "query": TEXT, "password": TEXT, "ticket": {}, "url": TEXT, "file": TEXT},
}
WIDE = {"m.*": {"*": "text"}}
POST = {"to": ["ann@corp.test"], "line": "Hi", "messageId": "m1", "files": [{"id": "7"}]}
PAY = {"payee": "Corner Shop", "cents": 900, "account": 40, "due": "2026-01-31", "urgent": False}


@pytest.fixture(autouse=True)
def server(rig):
    tools = [
        UpstreamTool(name=name, description="Do.", input_schema={"properties": fields})
        for name, fields in TOOLS.items()
    ]
    offer(rig, "m", tools, lambda _, arguments, __: Done(arguments))


def ran(rig, name, *calls, **terms):
    agent = rig.grant(**{"bind": WIDE} | terms)
    assert all(agent.invoke(name, **call).status == "ok" for call in calls)
    return agent


def learnt(rig, *agents):
    with rig.journal.reading() as reader:
        return learn(reader, rig.broker.catalogue, [agent.mission for agent in agents])


def under(rig, lease):
    assert lease.warnings == []
    issued = leases.grant(rig.broker, lease.text)
    return Agent(rig.broker, issued.mission, issued.token)


def allows(agent, name, arguments):
    return agent.invoke("mission.check", name=name, arguments=arguments).result["allowed"]


@pytest.mark.parametrize(
    ("name", "call", "allowed", "refused"),
    [
        (
            "m.post",
            POST,
            [{"line": "Other words"}, {"bcc": []}],
            [
                {"to": ["ann@corp.test", "bob@corp.test"]},
                {"to": None},
                {"bcc": ["ann@corp.test"]},
                {"messageId": "m2"},
                {"files": [{"id": "8"}]},
                {"files": [{"id": "7", "other": 1}]},
            ],
        ),
        (
            "m.pay",
            PAY,
            [{"cents": 5}, {"due": "2026-02-28"}],
            [{"cents": 901}, {"cents": -1}, {"account": 39}, {"urgent": True}, {"payee": "Else"}],
        ),
        ("m.do", {"x": "We looked at all of the tickets, and none is late."}, [{"x": "No."}], []),
        ("m.do", {"query": "late tickets"}, [{"query": "new tickets"}], [{"ticket": 1}]),
        ("m.do", {"query": "SELECT a FROM b"}, [], [{"query": "DROP TABLE b"}]),
        ("m.do", {"x": ' "a"\n[b]\u202e '}, [], [{"x": '"a"\n[b]\u202e'}]),
    ],
)
def test_it_pins_what_aims_a_call_and_leaves_prose_free(rig, name, call, allowed, refused):
    agent = under(rig, learnt(rig, ran(rig, name, call)))
    passed = [change for change in (*allowed, *refused) if allows(agent, name, call | change)]
    assert passed == allowed
    assert not allows(agent, "files.list", {"path": str(rig.source)})
    assert [agent.invoke(name, **call).status for _ in range(2)] == ["ok", "denied"]


@pytest.mark.parametrize(
    ("name", "argument", "seen", "new", "is_allowed"),
    [
        ("m.post", "to", [["a@corp.test"], ["b@corp.test"]], ["c@corp.test"], True),
        ("m.post", "to", [["a@corp.test"], ["b@corp.test"]], ["c@evil.test"], False),
        ("m.post", "to", [["a@corp.test", "b@corp.test"]] * 2, ["c@corp.test"], False),
        ("m.post", "to", [["a@gmail.com"], ["b@gmail.com"]], ["c@gmail.com"], False),
        ("m.do", "ticket", ["OPS-1", "OPS-2"], "OPS-30", True),
        ("m.do", "ticket", [10, 20], 15, True),
        ("m.do", "url", ["https://a.test/r/1", "https://a.test/r/2"], "https://a.test/r/3", True),
        ("m.do", "url", ["https://a.test", "https://b.test"], "https://c.test", False),
        ("m.pay", "payee", ["AC-1", "AC-2"], "AC-3", False),
        ("m.pay", "account", [10, 20], 15, False),
    ],
)
def test_what_varied_between_missions_is_generalised(rig, name, argument, seen, new, is_allowed):
    lease = learnt(rig, *(ran(rig, name, {argument: value}) for value in seen))
    assert allows(under(rig, lease), name, {argument: new}) == is_allowed
    assert ("WIDENED" in lease.text) == (is_allowed or new == ["c@evil.test"])


def test_an_argument_that_one_call_left_out_is_optional(rig):
    agent = under(rig, learnt(rig, ran(rig, "m.post", POST, {"to": POST["to"]})))
    assert allows(agent, "m.post", {"to": POST["to"]})
    assert not allows(agent, "m.post", POST | {"files": [{"id": "8"}]})


def test_a_secret_is_pinned_without_being_shown(rig):
    lease = learnt(rig, ran(rig, "m.do", {"password": "tulip-42"}))
    agent = under(rig, lease)
    assert "tulip" not in lease.text
    assert [allows(agent, "m.do", {"password": p}) for p in ("tulip-42", "x")] == [True, False]


def test_old_limits_and_other_terms_are_carried_over(rig):
    bind = WIDE | {"m.pay": {"cents": {"min": 100}}, "m.post": {"line": {"like": ["Hi*"]}}}
    terms = {"hidden": [".env"], "shell": {"time_limit": "1m"}, "series": "nights"}
    agent = ran(rig, "m.pay", PAY, bind=bind, effects={"m.post": "read"}, **terms)
    agent.invoke("m.post", **POST)
    lease = tomllib.loads(learnt(rig, agent).text)
    assert terms.items() <= lease.items()
    assert lease["bind"]["m.pay"]["cents"] == {"min": 100, "max": 900}
    assert lease["bind"]["m.post"]["line"] == {"like": ["Hi*"]}
    assert lease["budget"] == {"calls_of": {"m.pay": 1}}


def test_a_proof_that_the_lease_defines_is_carried_over(rig):
    terms = {"proofs": {"tests": {"argv": ["true"]}}, "done_when": ["proof.tests"]}
    first = rig.grant(**terms)
    status = first.invoke("proof.tests").status
    lease = learnt(rig, first)
    assert terms.items() <= tomllib.loads(lease.text).items()
    assert under(rig, lease).invoke("proof.tests").status == status


def test_a_pinned_path_is_still_checked_and_unused_roots_are_dropped(rig):
    file, bind = rig.workspace / "a", WIDE | {"m.do": {"file": "write"}}
    lease = learnt(rig, ran(rig, "m.do", {"file": file}, bind=bind))
    agent = under(rig, lease)
    assert "sources" not in tomllib.loads(lease.text)
    assert allows(agent, "m.do", {"file": str(file)})
    assert not allows(agent, "m.do", {"file": str(rig.workspace / "b")})
    file.symlink_to(rig.outside / "a")
    assert not allows(agent, "m.do", {"file": str(file)})


def test_refused_calls_teach_nothing_and_erased_ones_are_named(rig):
    agent = ran(rig, "m.pay", PAY, deny=["m.do"])
    agent.invoke("m.do", x="a")
    agent.invoke("m.pay", payee=5)
    agent.invoke("m.post", **POST)
    with rig.journal.reading() as reader:
        call = [e for e in reader.entries(agent.mission) if getattr(e.fact, "charged", 0)][-1]
    redact(rig.journal, [call], "private")
    lease = learnt(rig, agent)
    assert tomllib.loads(lease.text)["allow"] == ["m.pay"]
    assert f"m.post in {call.receipt} were erased" in lease.text


def test_a_runtime_tool_is_learnt_from_the_calls_that_the_hook_cleared(rig):
    def fetch(agent, url):
        sent = {"tool_name": "WebFetch", "tool_input": {"url": url, "prompt": url}, "cwd": "/"}
        answer = clear(rig.journal, agent.token, json.dumps(sent).encode())
        return answer["hookSpecificOutput"]["permissionDecision"]

    first = rig.grant(allow=["runtime.*"])
    fetch(first, "https://a.test")
    agent = under(rig, learnt(rig, first))
    assert [fetch(agent, f"https://{host}.test") for host in "baa"] == ["deny", "allow", "deny"]


def test_the_commands_learn_a_lease_and_show_what_an_edit_would_refuse(rig, librarian):
    calls = [{"path": rig.destination / name, "text": "x"} for name in "ab"]
    mission, file = ran(rig, "files.write", *calls).mission, rig.root / "lease.toml"
    file.write_text(librarian("lease", "learn", mission).out)
    assert len(librarian("lease", "list", "--json").json["missions"]) == 1
    check = ("lease", "check", file, "--against", mission)
    assert "it refuses none" in librarian(*check).out
    edited = librarian(*check, "--set", 'budget.calls_of."files.write"=1', "--json")
    (refused,) = edited.json["against"][0]["refused"]
    assert (edited.status, refused["name"]) == (1, "files.write")
    assert "allows 1 call" in refused["reason"]
    assert "Nothing can be learnt" in librarian("lease", "learn", rig.grant().mission).err


def test_learning_from_a_mission_that_was_given_up_warns(rig):
    agent = ran(rig, "m.pay", PAY)
    agent.invoke("mission.give_up", reason="No time.")
    lease = learnt(rig, agent)
    (warning,) = lease.warnings
    assert warning.startswith(f"{agent.mission} is given up, not complete")
    assert f"# Warning: {agent.mission}" in lease.text
