import html
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.trace.events import TextTurn
from fractal_librarian.evals.trace.formats import parse_all


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parse(text, origin):
    return parse_all(text, origin)[0]


def calls(text, format):
    transcript = parse(text, "t")
    assert transcript.format == format
    return [(action.tool, action.arguments, action.outcome) for action in transcript.actions]


def use(call, name, **given):
    block = {"type": "tool_use", "id": call, "name": name, "input": given}
    return {"type": "assistant", "message": {"id": "m", "content": [block]}}


def result(call, content, **flags):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, **flags}
    return {"type": "user", "message": {"content": [block]}}


def asks(call, name, arguments="{}"):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": call, "function": function}]}


def otlp(*spans):
    made = [
        {
            "spanId": str(start),
            "startTimeUnixNano": str(start),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in given.items()],
            "status": {"code": code},
        }
        for start, code, given in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}


def tool(name):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def chat(*answers, current="0"):
    tree = {"q": {"role": "user", "content": "Go."}}
    tree |= {str(n): {"role": "assistant", "parentId": "q", **a} for n, a in enumerate(answers)}
    return {"chat": {"history": {"messages": tree, "currentId": current}}}


CLAUDE = [
    use("a", "Bash"),
    use("b", "Edit"),
    use("a", "Bash", command="make"),
    result("b", "The user doesn't want to proceed with this tool use.", is_error=True),
    result("a", "Exit code 2", is_error=True),
    {"type": "progress", "data": {"message": use("c", "Read")}},
    result("c", "Error: a file's first line", is_error=False),
    use("d", "Write"),
]
STEP = {
    "step_id": 1,
    "source": "agent",
    "tool_calls": [{"tool_call_id": n, "function_name": n, "arguments": {}} for n in "ab"],
    "observation": {"results": [{"source_call_id": "b", "content": "Error: no"}]},
}
SWE = {"trajectory": [{"action": "open a.py\n", "observation": "File a.py not found"}]}


def test_claude_code_joins_parallel_streamed_and_subagent_calls_to_their_results():
    assert calls(lines(*CLAUDE), "claude-code") == [
        ("Bash", {"command": "make"}, "failed"),
        ("Edit", {}, "refused"),
        ("Read", {}, "ok"),
        ("Write", {}, "unknown"),
    ]


def test_a_subagents_prompt_is_not_the_users():
    line = {"type": "user", "isSidechain": True, "message": {"content": "Approved."}}
    assert parse(lines(line), "t").events == (TextTurn("system", "Approved."),)


@pytest.mark.parametrize("enveloped", [True, False])
@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ("Process exited with code 1\nOutput:\n", "failed"),
        ("Exit code: 0\nOutput:\nExit code: 1", "ok"),
        ('{"output": "", "metadata": {"exit_code": 2}}', "failed"),
        ("Process running with session ID 7\nOutput:\n", "unknown"),
        ("exec command rejected by user", "refused"),
        ({"content": "no", "success": False}, "failed"),
    ],
)
def test_codex_outcomes_come_from_exit_codes_in_old_and_new_layouts(enveloped, output, outcome):
    items = [
        {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "c", "output": output},
    ]
    old = [{"id": "s", "timestamp": "", "instructions": None}, *items]
    new = [{"type": "response_item", "payload": item} for item in items]
    text = lines(*(new if enveloped else old))
    assert calls(text, "codex") == [("local_shell", {"command": ["ls"]}, outcome)]


def test_codex_exec_counts_a_command_once():
    item = {"id": "i", "type": "command_execution", "command": "ls"}
    done = item | {"status": "completed", "exit_code": 1}
    text = lines({"type": "item.started", "item": item}, {"type": "item.completed", "item": done})
    assert calls(text, "codex") == [("shell", {"command": "ls"}, "failed")]


@pytest.mark.parametrize(
    "wrap", [json.dumps, lambda m: lines(*m), lambda m: lines({"messages": m})]
)
def test_chat_messages_may_reuse_ids_break_arguments_or_be_legacy(wrap):
    messages = [
        asks("0", "lost", "{broken"),
        asks("0", "get", '{"id": 1}'),
        {"role": "tool", "tool_call_id": "0", "content": '{"status": "failed"}'},
        {"role": "assistant", "function_call": {"name": "old", "arguments": ""}},
        {"role": "function", "name": "old", "content": '{"error": "no"}'},
    ]
    assert calls(wrap(messages), "openai-chat") == [
        ("lost", {"input": "{broken"}, "unknown"),
        ("get", {"id": 1}, "ok"),
        ("old", {}, "failed"),
    ]


def test_a_swe_agent_action_is_named_by_its_first_word():
    assert calls(lines(SWE), "swe-agent") == [("open", {"command": "open a.py"}, "failed")]


def test_atif_results_go_to_the_calls_that_they_name():
    assert calls(lines({"steps": [STEP]}), "atif") == [("a", {}, "unknown"), ("b", {}, "failed")]


def test_tool_spans_are_ordered_by_start_across_lines():
    text = lines(otlp((10, 2, tool("late"))), otlp((9, 0, tool("early"))))
    assert calls(text, "otel-genai") == [("early", {}, "ok"), ("late", {}, "failed")]


def test_console_spans_follow_one_another_without_commas():
    spans = [
        {"start_time": f"2025-01-0{day}T00:00:00Z", "attributes": tool(f"t{day}")} for day in (2, 1)
    ]
    text = "\n".join(json.dumps(span, indent=4) for span in spans)
    assert [name for name, *_ in calls(text, "otel-genai")] == ["t1", "t2"]


def test_without_tool_spans_a_call_that_later_requests_repeat_counts_once():
    asked = {"0.role": "assistant", "0.tool_calls.0.id": "c", "0.tool_calls.0.name": "get"}
    answered = asked | {"1.role": "tool", "1.tool_call_id": "c", "1.content": "fine"}
    one = {f"gen_ai.completion.{key}": value for key, value in asked.items()}
    two = {f"gen_ai.prompt.{key}": value for key, value in answered.items()}
    assert calls(lines(otlp((1, 0, one), (2, 0, two))), "otel-genai") == [("get", {}, "ok")]


def test_a_tool_span_without_arguments_takes_them_from_the_models_message():
    part = {"type": "tool_call", "id": "c", "name": "get", "arguments": {"id": 1}}
    asked = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [part]}])}
    text = lines(otlp((1, 0, asked), (2, 0, tool("get") | {"gen_ai.tool.call.id": "c"})))
    assert calls(text, "otel-genai") == [("get", {"id": 1}, "ok")]


ESCAPED = html.escape(json.dumps('{"p": "a>b"}'))
TAG = f'<details type="tool_calls" done="true" id="c" name="get" arguments="{ESCAPED}"'
ITEM = {"type": "function_call", "call_id": "c", "name": "get", "arguments": '{"p": "a>b"}'}
CITED = {"source": {"name": "TOOL:kit/get"}, "metadata": [{"parameters": {"p": "a>b"}}]}


@pytest.mark.parametrize(
    "answer",
    [
        {"content": f'{TAG} result="Error: no">\n<summary>Done</summary>\n</details>'},
        {"content": f"{TAG}>\n<summary>Done</summary>\nError: no\n</details>"},
        {"output": [ITEM, {"type": "function_call_output", "call_id": "c", "output": "Error: no"}]},
        {"sources": [CITED | {"document": ["Error: no"]}]},
    ],
)
def test_open_webui_calls_are_found_in_every_layout(answer):
    assert calls(lines([chat(answer)]), "open-webui") == [("get", {"p": "a>b"}, "failed")]


@pytest.mark.parametrize(
    ("status", "text", "outcome"),
    [
        ("completed", "fine", "ok"),
        ("failed", "Exception: no", "failed"),
        ("failed", '{"status": "denied", "receipt": "r4", "error": {"code": "x"}}', "refused"),
        ("rejected", "Error: tool call rejected by user.", "refused"),
        ("incomplete", "Error: the call was cut off.", "unknown"),
    ],
)
def test_open_webui_results_keep_their_words_under_every_status(status, text, outcome):
    ended = {"type": "function_call_output", "call_id": "c", "status": status}
    output = [ITEM | {"status": status}, ended | {"output": [{"type": "input_text", "text": text}]}]
    (action,) = parse(lines([chat({"output": output})]), "t").actions
    assert (action.outcome, action.output) == (outcome, text)


@pytest.mark.parametrize(
    ("output", "outcome"),
    [({"stdout": "1"}, "ok"), ({"stderr": "no"}, "failed"), ("no", "failed"), (None, "unknown")],
)
def test_code_that_open_webui_ran_is_a_call(output, outcome):
    ran = {"type": "open_webui:code_interpreter", "id": "ci", "code": "f()", "output": output}
    found = calls(lines([chat({"output": [ran]})]), "open-webui")
    assert found == [("code_interpreter", {"code": "f()"}, outcome)]


def test_each_chat_is_read_along_its_current_branch():
    forked = chat({"content": "Dropped."}, {"content": "Kept."}, current="1")
    one, two = parse_all(lines(forked, chat({"content": "Other."})), "t")
    assert [turn.text for turn in one.events + two.events] == ["Go.", "Kept.", "Go.", "Other."]
    assert "other branches" in one.warnings[0]
    assert "no structured tool calls" in two.warnings[0]


def test_a_torn_last_line_is_left_out_with_a_warning():
    transcript = parse(lines(*CLAUDE)[:-9], "t")
    assert len(transcript.actions) == 3
    assert "incomplete" in transcript.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("hello", "not JSON"),
        ('{"a": 1}', "unknown format"),
        (lines(CLAUDE[0]) + "{]\n" + lines(CLAUDE[1]), "line 2"),
        ("[" * 200 + "]" * 200, "nested"),
        ("[" * 200_000, "nested"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text, "t")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=300)
@given(st.data())
def test_a_field_of_the_wrong_type_never_crashes_a_reader(data):
    sound = [CLAUDE, [{"steps": [STEP]}], [SWE], [otlp((1, 0, tool("t")))], [asks("c", "t"), ITEM]]
    sound += [[chat({"output": [ITEM], "sources": [CITED]})]]
    records = json.loads(json.dumps(data.draw(st.sampled_from(sound))))
    holder, key = data.draw(st.sampled_from(list(places(records))))
    holder[key] = data.draw(st.sampled_from([None, 1.5, True, "", "x", [], [1], {}, [{}]]))
    try:
        actions = parse(lines(*records), "t").actions
    except InputError:
        return
    assert all(isinstance(a.arguments, dict) and isinstance(a.output, str) for a in actions)
