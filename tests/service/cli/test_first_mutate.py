import json

import pytest


@pytest.fixture
def chat(tmp_path):
    def write(*tools):
        messages = [{"role": "user", "content": "Go."}]
        for n, tool in enumerate(tools):
            call = {
                "id": f"c{n}",
                "type": "function",
                "function": {"name": tool, "arguments": "{}"},
            }
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": "Done."})
        path = tmp_path / f"{'-'.join(tools)}.json"
        path.write_text(json.dumps(messages))
        return path

    return write


def test_a_users_table_turns_an_unknown_tool_into_a_check(rig, librarian, chat):
    file = chat("smoke", "write_file")
    seen = librarian("trace", "first-mutate", file, "--json").json
    assert (seen["tools"], seen["first_mutate_index"]) == (["smoke", "write_file"], 1)
    assert (seen["verified_first"], seen["unknown_before"]) == (False, 1)
    (rig.home / "tools.toml").write_text('[tools]\ncheck = ["smoke"]')
    assert "Verified first" in librarian("trace", "first-mutate", file).out


def test_a_mistake_in_a_table_is_named_with_its_line(librarian, chat, tmp_path):
    (tmp_path / "t.toml").write_text('[tools]\nchek = ["a"]')
    ran = librarian("trace", "first-mutate", chat("a"), "--tools", tmp_path / "t.toml")
    assert ran.status == 2
    assert "line 2: unknown key tools.chek. Did you mean check?" in ran.err


def test_a_trace_with_no_mutate_stays_out_of_the_rate(librarian, chat):
    files = chat("run_tests", "write_file"), chat("write_file"), chat("list_users")
    seen = librarian("trace", "first-mutate", *files, "--json").json
    assert (seen["judged"], seen["no_mutate"], seen["rate"]) == (2, 1, 0.5)


def test_missions_are_judged_from_the_journal_and_rated_by_arm(rig, librarian, monkeypatch):
    (note := rig.workspace / "note").write_text("old")
    for side, first in ((0, "files.read"), (1, "files.stat")):
        monkeypatch.setattr("secrets.choice", lambda arms, side=side: arms[side])
        agent = rig.grant(veto="random")
        agent.invoke(first, path=note)
        agent.invoke("files.write", path=note, text="new")
    arms = librarian("trace", "first-mutate", "--all", "--json").json["arms"]
    assert (arms["veto"]["rate"], arms["control"]["rate"]) == (1, 0)
    assert "Not verified" in librarian("trace", "first-mutate", "--mission", agent.mission).out


def test_it_asks_what_to_judge(librarian):
    assert "--mission" in librarian("trace", "first-mutate").err
