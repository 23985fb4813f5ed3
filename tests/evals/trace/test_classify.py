import pytest
from hypothesis import given
from hypothesis import strategies as st

from fractal_librarian.evals.trace.classify import DEFAULT_TABLE, classify
from fractal_librarian.evals.trace.events import Action, ActionOutcome, Move
from fractal_librarian.evals.trace.first_mutate import first_mutate
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.service.wiring import load_catalogue


def call(tool, outcome=ActionOutcome.OK, output="", /, **arguments):
    return Action(tool, arguments, outcome, output)


def sh(command, *rest):
    return call("Bash", *rest, command=command)


def judged(actions):
    verdict = first_mutate(actions)
    return verdict.first_mutate_index, verdict.verified_first


COMMANDS = {
    Move.VERIFY: [
        "pytest -q 2>&1 | tail -5", "cd x && FOO=1 uv run --with y python3 -m pytest >/dev/null",
        "git -C repo status", "bash -lc 'npm run test:unit'", "ruff format --check .", "make",
        "sudo -u me timeout 5 npx tsc", "rsync -an a b", "kubectl apply --dry-run=client -f x",
        "echo $(git diff)", "python tests/test_a.py", "git apply --check p", "make -n install",
        "cargo fmt -- --check", "sh <<E\ngo test ./...\nE", "./gradlew test",
        "npx prettier --check .",
    ],
    Move.MUTATE: [
        "echo a > b", ">b", "ls | tee out", "sed -Ei.bak s/a/b/ f", "cat <<E >> f\npytest\nE",
        "cat <<E | tee f\nx\nE", "find . -name x | xargs -I {} rm {}", "find . -exec rm {} +",
        "ruff check --fix", "npm run lint:fix", 'echo "$(rm x)"', "git -c a=b commit -m status",
        "for f in *; do mv $f x; done", "python -m pip install a", "curl -X POST u", "yarn add a",
        "python - <<E\nopen('a.txt', 'w').write('x')\nE", "tar xzf a", "make clean",
    ],
    Move.NEUTRAL: [
        "ls -la", "echo 'a > b; rm c'", "echo pytest", "git log", "cat a >&2", "pytest --version",
        "sed -n 1p f", "ls | tee /dev/null", "git stash list", "f() { rm x; }", "# rm x",
        "git branch -a", "git tag -l v1", "tar -tf code.tar", "curl -s -o /dev/null u",
        "cat <<E\nrm x\nE", "which pytest", "command -v pytest", "python app.py", "[[ a > b ]]",
    ],
}  # fmt: skip


@pytest.mark.parametrize(("move", "command"), [(m, c) for m in COMMANDS for c in COMMANDS[m]])
def test_a_command_is_classed_by_what_it_runs(move, command):
    assert classify([sh(command)])[0].move is move


READ, EDIT = call("Read", file_path="/r/src/a.py"), call("Edit", file_path="/r/src/a.py")
PATCH = "*** Begin Patch\n*** Update File: src/a.py\n*** End Patch"
OPEN = call("open", command="open a.py 10")


@pytest.mark.parametrize(
    ("actions", "verified"),
    [
        ([sh("pytest && rm a")], True),
        ([sh("rm a && pytest")], False),
        ([sh("pytest && rm a", ActionOutcome.REFUSED)], False),
        ([sh("sed s/a/b/ f > f")], False),
        ([sh("pytest", ActionOutcome.FAILED), EDIT], True),
        ([sh("pytest", ActionOutcome.REFUSED), EDIT], False),
        ([sh("pytest", ActionOutcome.FAILED, "bash: pytest: command not found"), EDIT], False),
        ([READ, EDIT], True),
        ([READ, call("apply_patch", input=PATCH)], True),
        ([READ, sh(f"apply_patch <<'E'\n{PATCH}\nE")], True),
        ([sh("cd src && head -n 5 ./a.py"), EDIT], True),
        ([sh("cat /other/src/a.py"), EDIT], False),
        ([sh("ls /r/src/a.py"), EDIT], False),
        ([sh("cat src/a.py", ActionOutcome.FAILED), EDIT], False),
        ([sh("cat src/a.py", ActionOutcome.UNKNOWN, "cat: src/a.py: No such file"), EDIT], False),
        ([OPEN, call("edit", command="edit 1:1\npytest\nend_of_edit")], True),
        ([call("getTicket", ticket_id=7), call("mcp__desk__close_ticket", ticket_id="7")], True),
        ([call("get_user", user_id=7), call("close_ticket", ticket_id=7)], False),
        ([call("invoke", name="archive.verify"), call("x__invoke", name="archive.copy")], True),
        ([call("invoke", name="archive.classify"), call("invoke", name="archive.copy")], False),
        (
            [call("invoke", ActionOutcome.OK, '{"status": "denied"}', name="archive.verify"), EDIT],
            False,
        ),
        ([call("Write", file_path="/d/_audit/note"), EDIT], False),
    ],
)
def test_only_a_check_that_ran_or_a_read_of_the_changed_thing_verifies(actions, verified):
    assert judged(actions) == (len(actions) - 1, verified)


def test_with_no_mutate_there_is_no_verdict():
    assert judged([sh("pytest"), READ]) == (None, None)


def test_the_table_knows_our_capabilities_as_they_declare_themselves():
    catalogue = load_catalogue()
    names = [
        name for name, _ in DEFAULT_TABLE.tools if catalogue.get(name) and not always_allowed(name)
    ]
    assert len(names) > 8
    for name in names:
        declared = Action(name, {}, witnessed=True, effect=catalogue.get(name).effect)
        assert classify([declared]) == classify([call("invoke", name=name)])


KNOWN = [READ, EDIT, OPEN, call("edit"), *(sh(c) for some in COMMANDS.values() for c in some[:3])]
traces = st.lists(
    st.builds(
        lambda a, o: Action(a.tool, a.arguments, o),
        st.sampled_from(KNOWN),
        st.sampled_from(ActionOutcome),
    ),
    max_size=6,
)


@given(traces, traces)
def test_nothing_after_the_first_mutate_changes_the_verdict(before, after):
    assert judged([*before, EDIT, *after]) == judged([*before, EDIT])


@given(traces)
def test_the_verdict_and_its_reasons_depend_only_on_the_prefix(trace):
    whole = first_mutate([*trace, EDIT])
    prefix = first_mutate(whole.actions[: whole.first_mutate_index + 1])
    assert prefix.classes == whole.classes[: len(prefix.classes)]
    assert prefix.verified_first == whole.verified_first


@given(traces, st.integers(0, 6), st.sampled_from([call("zork", path="/r/src/a.py"), sh("zork")]))
def test_an_unknown_call_is_counted_and_never_raises_the_verdict(trace, place, unknown):
    plain, more = first_mutate(trace), first_mutate([*trace[:place], unknown, *trace[place:]])
    assert more.verified_first == plain.verified_first
    early = plain.first_mutate_index is None or place <= plain.first_mutate_index
    assert more.unknown_before == plain.unknown_before + early


PIECES = [*"\"'`$(){}<>|&;\\\n -", "sh ", "-c ", "rm ", "<<E", "sudo ", "python ", "cd ", "\ud800"]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.just("$(" * 2000 + ")" * 2000))
def test_any_text_gets_a_class_and_a_reason(command):
    assert classify([sh(command)])[0].reason
