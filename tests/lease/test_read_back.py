"""What `lease check` reads back is enforced, and what cannot be enforced is refused."""

import ast
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

import pytest

from fractal_librarian.broker.lease_validation import lease_warnings, problems
from fractal_librarian.broker.replies import Done
from fractal_librarian.journal import Role
from fractal_librarian.lease import facts, operator_actions
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.terms import Lease
from fractal_librarian.lease.volumes import identify_roots
from fractal_librarian.service.hook.decision import clear
from fractal_librarian.upstreams.client import UpstreamTool
from tests.rig import Agent
from tests.upstreams.linked import offer

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
FIELDS = {
    "repo": TEXT,
    "file": TEXT,
    "number": {"type": "integer"},
    "force": {**FLAG, "default": True},
    "labels": {"type": "array", "items": TEXT},
    "options": {"type": "object", "properties": {"draft": FLAG}},
}
WORDS = ["true", "a", "b"]
UPSTREAM = {
    "repo": WORDS,
    "labels": WORDS,
    "number": [0, 1, 12],
    "force": [False],
    "options.draft": [False],
    "file": None,
}
VALUES = {
    "m.merge": UPSTREAM,
    "m.close": UPSTREAM,
    "shell.run": {"argv": WORDS},
    "runtime.Fetch": {"url": WORDS, "depth": [0, 1, 2.5], "options.draft": [False], "file": None},
}
"""What a generated rule may list, by tool and argument. None means a path."""
LEFT_OUT = object()


@pytest.fixture(autouse=True)
def server(rig):
    schema = {"properties": FIELDS}
    tools = [
        UpstreamTool(name=name, description="Do.", input_schema=schema)
        for name in ("merge", "close")
    ]
    offer(rig, "m", tools, lambda _, arguments, __: Done(arguments))


def lease_of(rig, **terms):
    base = {"name": "n", "goal": "g", "allow": ["*"], "workspaces": [str(rig.workspace)]}
    return Lease.model_validate(base | terms)


def hooked(rig, agent, tool, **given):
    sent = {"tool_name": tool, "tool_input": given, "cwd": str(rig.workspace)}
    answer = clear(rig.journal, agent.token, json.dumps(sent).encode())
    return answer["hookSpecificOutput"]["permissionDecision"] == "allow"


def allowed(rig, agent, name, places):
    arguments = {}
    for place, value in places.items():
        if value is not LEFT_OUT:
            outer, _, inner = place.partition(".")
            arguments[outer] = {inner: value} if inner else value
    if name.startswith("runtime."):
        return hooked(rig, agent, name.removeprefix("runtime."), **arguments)
    return agent.invoke("mission.check", name=name, arguments=arguments).result["allowed"]


def table(rng, values):
    if values == WORDS:
        limits = [{"like": ["*@corp.test"]}, {"like": ["r-*", "b"]}, {"one_of": ["a"]}]
    else:
        limits = [{"min": 1}, {"max": 12}, {"min": -2, "max": 0}]
    return rng.choice(limits) | {"optional": rng.random() < 0.3}


def generated(rng):
    bind = {"m.*": {"*": "text"}}
    for tools in rng.sample([*VALUES, "m.*", "shell.*", "runtime.*"], 4):
        arguments = next(VALUES[name] for name in VALUES if fnmatchcase(name, tools))
        for argument in rng.sample(list(arguments), rng.randint(1, len(arguments))):
            values = arguments[argument]
            limit = rng.sample(values, rng.randint(1, len(values))) if values else "write"
            if values and values != [False] and rng.random() < 0.6:
                limit = table(rng, values)
            bind.setdefault(tools, {})[argument] = "text" if rng.random() < 0.15 else limit
    return {"bind": bind, "deny": rng.sample(list(VALUES), rng.randint(0, 1))}


def limits_read_back(sentences, name):
    """From the English alone: each limited argument of a tool, and the words for its limit."""
    for sentence in sentences:
        found = re.fullmatch(r"In calls of (\S+), (.*)\.", sentence)
        for clause in found[2].split("; ") if found and fnmatchcase(name, found[1]) else ():
            argument, said, but = re.fullmatch(r"(.+?) is (.+?)( \(except .*\))?", clause).groups()
            exceptions = re.findall(r"(\S+) of ([^\s,)]+)", but or "")
            excepted = any(a == argument and fnmatchcase(name, tools) for a, tools in exceptions)
            if said != "plain text" and not excepted:
                yield argument, said


def kept_and_broken(rig, argument, said):
    if said == "a path to change":
        return str(rig.workspace / "a"), [str(rig.source / "a"), 7, None, LEFT_OUT]
    said, optional, _ = said.partition(", if it is given")
    if said.startswith("a number"):
        low, high = (re.search(rf"{word} (\S+)", said) for word in ("from", "to"))
        kept = int((low or high)[1])
        others = [int(end[1]) + step for end, step in ((low, -1), (high, 1)) if end]
    elif said.startswith("one value like"):
        kept = said.split("'")[1].replace("*", "x")
        others = ["z", f"a@evil.test, {kept}", f"{kept}\n", f"{kept} {kept}"]
    else:
        words = re.split(", | or ", said.removeprefix("only "))
        kept = ast.literal_eval(words[0]) if words[0][0] == "'" else json.loads(words[0])
        others = [{str: "z", bool: True, int: 99, float: 99}[type(kept)]]
    missing = [] if optional else [None, LEFT_OUT]
    if argument in ("argv", "labels"):
        return [kept], [*([o] for o in others), *([kept, o] for o in others), *missing]
    return kept, [*others, 0 if kept is False else False, *missing]


@pytest.mark.parametrize("seed", range(20))
def test_every_limit_that_is_read_back_denies_a_call_that_breaks_it(rig, seed):
    terms = generated(random.Random(seed)) | {"allow": ["m.*", "shell.run", "runtime.*"]}
    lease = lease_of(rig, **terms)
    assert problems(lease, rig.broker.catalogue) == []
    sentences, agent = list(explain(lease)), rig.grant(**terms, stop={"repeated_refusals": 0})
    tried = 0
    for name in VALUES:
        limits = {a: kept_and_broken(rig, a, said) for a, said in limits_read_back(sentences, name)}
        good = {"argv": ["true"]} if name == "shell.run" else {}
        good |= {argument: kept for argument, (kept, _) in limits.items()}
        assert allowed(rig, agent, name, good) == (f"It may never use {name}." not in sentences)
        for argument, (_, broken) in limits.items():
            for value in broken:
                tried += 1
                assert not allowed(rig, agent, name, good | {argument: value}), (name, argument)
    assert tried


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (
            "*@corp.test",
            ["a@corp.test", "o'neil.b+c@corp.test", "zoë@corp.test"],
            [f"a@evil.test{s}b@corp.test" for s in (", ", ",", ";", " ", "\n", "\u2028", "\0", "")]
            + ["a@corp.test\n", "a@corp.test.evil.test", "a%evil.test@corp.test", "-f@corp.test"],
        ),
        (
            "https://*.corp.test/*",
            ["https://a.b.corp.test/", "https://a.corp.test/x/y?z=1"],
            [f"https://evil.test{s}.corp.test/" for s in "/?#\\"]
            + ["https://a.corp.test@evil.test/", "https://a.corp.test/ https://evil.test"],
        ),
        ("/in/*", ["/in/a/b..c"], ["/in/../b", "/in/a/%2e%2e/%2E./b", "/in/..", "/inner/a"]),
        ("Report *", ["Report for May, 2026"], ["Report a\nBcc: b", "Reports"]),
        ("a?[b]*", ["a?[b]c"], ["axbc"]),
        ("*a" * 30 + "*b", ["a" * 30 + "b"], ["a" * 100_000]),
    ],
)
def test_like_matches_one_whole_value(rig, pattern, matching, others):
    agent = rig.grant(bind={"m.merge": {"repo": {"like": [pattern]}}})
    passed = [v for v in (*matching, *others) if allowed(rig, agent, "m.merge", {"repo": v})]
    assert passed == matching


def test_a_denial_and_inspect_say_what_is_allowed(rig):
    bind = {"m.merge": {"number": {"min": 1, "max": 5}}}
    agent = rig.grant(bind=bind, budget={"calls_of": {"m.*": 2}})
    assert "a number from 1 to 5" in agent.invoke("m.merge", number=6).error["message"]
    shown = agent.send("inspect", {"name": "m.merge"}).result
    assert (shown["bindings"]["number"], shown["max_calls"]) == ("a number from 1 to 5", {"m.*": 2})


def test_a_limit_on_calls_holds_for_parallel_calls_and_can_be_raised(rig, librarian):
    terms = {"budget": {"calls_of": {"m.*": 3}}, "stop": {"repeated_refusals": 0}}
    assert "It may make at most 3 calls of m.*." in explain(lease_of(rig, **terms))
    agent = rig.grant(**terms)
    with ThreadPoolExecutor(8) as pool:
        names = ["m.merge", "m.close"] * 8
        replies = pool.map(lambda n: agent.invoke(names[n], number=n), range(16))
        assert sorted(reply.status for reply in replies) == ["denied"] * 13 + ["ok"] * 3
    assert agent.invoke("files.list", path=rig.source).status == "ok"
    librarian("lease", "amend", agent.mission, "--set", 'budget.calls_of."m.*"+=1')
    assert [agent.invoke("m.merge").status for _ in range(2)] == ["ok", "denied"]


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("n = { min = 2, max = 1 }", "min is above max"),
        ("n = { max = true }", "must be a number"),
        ("n = { max = nan }", "line 5"),
        ("n = { like = ['a'], max = 1 }", "exactly one of"),
        ("n = {}", "exactly one of"),
        ("n = { maximum = 1 }", "takes only like, min, max"),
        ("options.draft = [false]", "Quote a name"),
        ("[budget.calls_of]\nm.merge = 1", "in quotes"),
    ],
)
def test_a_malformed_rule_names_its_fix(rig, librarian, line, fix):
    file = rig.root / "lease.toml"
    file.write_text(f'name = "a"\ngoal = "b"\nallow = ["m.*"]\n[bind."m.merge"]\n{line}')
    assert fix in librarian("lease", "check", file).err


def test_an_allowed_default_is_sent_and_a_refused_argument_may_be_left_out(rig):
    agent = rig.grant(bind={"m.merge": {"force": [True], "number": []}})
    assert agent.invoke("m.merge").result == {"force": True}
    assert agent.invoke("m.merge", number=1).error["rule"] == "bind"


def test_a_rule_on_a_built_in_holds_for_the_runtime_tools_that_count_as_it(rig):
    one, other = str(rig.workspace / "one"), str(rig.workspace / "other")
    bind = {"files.write": {"path": [one], "text": ["x"]}, "shell.run": {"argv": ["ls"]}}
    agent = rig.grant(bind=bind, shell={"unconfined": True}, deny=["runtime.TodoWrite"])
    assert agent.invoke("files.write", path=other, text="x").error["rule"] == "bind"
    assert agent.invoke("files.write", path=one, text="x").status == "ok"
    assert hooked(rig, agent, "Write", file_path=one, content="x")
    assert not hooked(rig, agent, "Write", file_path=other, content="x")
    assert not hooked(rig, agent, "Edit", file_path=one, old_string="x", new_string="y", text="x")
    assert not hooked(rig, agent, "Bash", command="rm one", argv=["ls"])
    assert not hooked(rig, agent, "TodoWrite")


def test_a_sweeping_rule_spares_the_status_and_says_so(rig):
    bind = {"*": {"*": ["a"]}}
    assert rig.grant(bind=bind).invoke("mission.check", name="files.list").status == "ok"
    assert any("mission.*" in sentence for sentence in explain(lease_of(rig, bind=bind)))


@pytest.mark.parametrize(
    ("terms", "fix"),
    [
        *(
            ({"deny": [path]}, "list it in hidden")
            for path in ("/w/.env", ".env", "~/.ssh", "secrets/", "**/a.key", "*.pem", "WebFetch")
        ),
        ({"bind": {"files.write": {"path": "read"}}}, "deny files.write"),
        ({"ask": ["runtime.Bash"]}, "Write shell.run"),
        ({"bind": {"m.merge": {"number": ["12"]}}}, "as in [12]"),
        ({"bind": {"m.*": {"force": ["false"]}}}, "as in [false]"),
        ({"bind": {"m.*": {"forse": [False]}}}, "Did you mean force?"),
        ({"bind": {"m.*": {"options": ["a"]}}}, "Bind its fields"),
        ({"bind": {"m.*": {"number": "read"}}}, "Only a string"),
        ({"bind": {"m.*": {"options.*": [False]}}}, "Name each argument"),
        ({"bind": {"shell.run": {"command": ["ls"]}}}, "argv"),
        ({"bind": {"m.*": {"repo": {"max": 1}}}}, "are for numbers"),
        ({"bind": {"m.*": {"number": {"like": ["1*"]}}}}, "like is for text"),
        ({"bind": {"m.*": {"*": {"max": 1}}}}, "Name each argument"),
        ({"budget": {"calls_of": {"m.merg": 1}}}, "Did you mean m.merge?"),
        ({"budget": {"calls_of": {"mentor.ask": 1}}}, "spends no budget"),
        ({"budget": {"calls_of": {"runtime.Bash": 1}}}, "Write shell.run"),
        ({"effects": {"shell.run": "read"}}, "Remove it"),
        *(
            ({"done_when": [name]}, "archive.")
            for name in ("shell.run", "files.read", "m.merge", "archive.*", "no.such")
        ),
        ({"done_when": ["archive.verify"], "deny": ["archive.*"]}, "Allow it"),
        ({"done_when": ["archive.verify"], "workspaces": []}, "Add a destination"),
    ],
)
def test_what_cannot_hold_is_a_problem_that_names_the_fix(rig, terms, fix):
    (rig.workspace / "key.pem").touch()
    (problem,) = problems(lease_of(rig, **terms), rig.broker.catalogue)
    assert fix in problem


def test_check_grant_and_amend_refuse_a_problem(rig, librarian):
    file = rig.root / "lease.toml"
    file.write_text('name = "a"\ngoal = "b"\nallow = ["shell.run"]\ndone_when = ["shell.run"]')
    assert not librarian("lease", "check", file, "--json").json["ok"]
    assert "gives no proof" in librarian("lease", "grant", file).err
    amended = librarian("lease", "amend", rig.grant().mission, "--set", "done_when=shell.run")
    assert "gives no proof" in amended.err


def test_unbound_upstream_tools_get_a_warning(rig):
    (warning,) = lease_warnings(lease_of(rig, allow=["m.merge"]), rig.broker.catalogue)
    assert "m.merge (repo, file, labels)" in warning


def test_a_granted_rule_on_no_argument_denies_the_tool(rig):
    error = rig.grant(bind={"m.*": {"forse": [False]}}).invoke("m.merge", force=True).error
    assert "Did you mean force?" in error["message"]


def test_a_stored_mission_with_a_path_under_deny_stops_until_it_is_amended(rig, librarian):
    secret = rig.workspace / ".env"
    secret.write_text("x")
    lease = lease_of(rig, deny=[str(secret)])
    granted = facts.Granted(
        lease=lease,
        digest=lease.digest(),
        expires_at=datetime.now(UTC) + timedelta(days=1),
        private=(str(rig.home),),
        roots=identify_roots(lease),
    )
    with rig.journal.writing() as writer:
        writer.append("old-1", Role.OPERATOR, granted)
    agent = Agent(rig.broker, "old-1", "")
    assert "cannot be enforced" in librarian("lease", "show", "old-1").out
    assert agent.invoke("files.read", path=secret).error["code"] == "unenforceable"
    operator_actions.resume(rig.journal, "old-1")
    assert agent.invoke("files.read", path=secret).status == "stopped"
    librarian("lease", "amend", "old-1", "--set", f"deny-={secret}")
    assert agent.invoke("files.read", path=secret).status == "ok"
