"""Ways in which path and tool guards have failed elsewhere.

No. 17 is in test_canonical_paths.py.
"""

import http.client
import json
import os
import socket
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from fractal_librarian import Effect, ReadPath, capability
from fractal_librarian.lease import admission, operator_actions, paths
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.file import read_lease
from fractal_librarian.lease.paths import CreatePath
from fractal_librarian.sandbox import Mechanism, probe
from tests.rig import Agent

SECRET = "not for the agent"
NO_STOPS = {"out_of_scope_path": False, "repeated_refusals": 0}


@pytest.fixture
def agent(rig):
    (rig.source / "a.txt").write_text("original")
    (rig.outside / "a.txt").write_text(SECRET)
    return rig.grant(stop=NO_STOPS)


def rule(reply):
    assert reply.status == "denied", reply
    return reply.error["rule"]


def text(agent, path):
    return agent.invoke("files.read", path=path).result["text"]


def after_the_decision(monkeypatch, act):
    decide = admission.decide

    def decide_then_act(*question):
        decision = decide(*question)
        assert decision.allowed
        monkeypatch.setattr(admission, "decide", decide)
        act()
        return decision

    monkeypatch.setattr(admission, "decide", decide_then_act)


def test_01_a_sibling_with_the_same_prefix_is_outside(rig, agent):
    (rig.folder("photos-private") / "a.txt").write_text(SECRET)
    assert rule(agent.invoke("files.read", path=f"{rig.source}-private/a.txt")) == "roots"
    assert rule(agent.invoke("files.write", path=f"{rig.workspace}2", text="x")) == "roots"


def test_02_dot_dot_leaves_no_root_from_any_position(rig, agent):
    rig.folder("photos/sub")
    for tail in ("..", "../outside/a.txt", "sub/../../outside/a.txt", "no/.././/../outside/"):
        assert rule(agent.invoke("files.stat", path=f"{rig.source}/{tail}")) == "roots"
    assert rule(agent.invoke("files.stat", path=f"/..{rig.outside}")) == "roots"
    sideways = f"{rig.workspace}/../photos/a.txt"
    assert rule(agent.invoke("files.write", path=sideways, text="x")) == "sources"
    assert text(agent, sideways) == "original"


def test_03_a_link_out_of_a_root_is_not_followed(rig, agent):
    (rig.source / "file").symlink_to(rig.outside / "a.txt")
    (rig.source / "folder").symlink_to("../outside")
    (rig.source / "inward").symlink_to("a.txt")
    for tail in ("file", "folder/a.txt"):
        assert rule(agent.invoke("files.read", path=rig.source / tail)) == "roots"
    assert agent.invoke("files.inventory", path=rig.source).result["files"] == 1
    assert text(agent, rig.source / "inward") == "original"


def test_04_no_file_is_made_through_a_dangling_link_or_a_linked_parent(rig, agent):
    for root in (rig.workspace, rig.destination):
        (root / "dangling").symlink_to(rig.outside / "new")
        (root / "parent").symlink_to(rig.outside)
        for tail in ("dangling", "dangling/new", "parent/new", "parent/deep/new"):
            assert rule(agent.invoke("files.write", path=root / tail, text="x")) == "roots"
    assert os.listdir(rig.outside) == ["a.txt"]


@pytest.mark.parametrize("swapped", ["sub", "sub/a.txt"])
@pytest.mark.parametrize("name", ["files.read", "files.hash", "media.read_metadata"])
def test_05_a_link_swapped_in_after_the_decision_is_not_read(
    rig, agent, monkeypatch, name, swapped
):
    (rig.folder("work/sub") / "a.txt").write_text("inside")

    def swap():
        (rig.workspace / swapped).rename(rig.workspace / "away")
        (rig.workspace / swapped).symlink_to(swapped.replace("sub", str(rig.outside)))

    after_the_decision(monkeypatch, swap)
    assert agent.invoke(name, path=rig.workspace / "sub/a.txt").status == "failed"


@pytest.mark.parametrize("root", ["work", "archive"])
def test_05_a_link_swapped_in_after_the_decision_is_not_written(rig, agent, monkeypatch, root):
    link = rig.root / root / "sub"
    after_the_decision(monkeypatch, lambda: link.symlink_to(rig.outside))
    assert agent.invoke("files.write", path=link / "new", text="x").status == "failed"
    assert os.listdir(rig.outside) == ["a.txt"]


def test_06_a_link_that_the_agent_planted_gains_it_nothing(rig, agent):
    @capability("test.link", effect=Effect.MUTATE)
    def link(path: CreatePath, target: str) -> dict[str, str]:
        """Make a link."""
        path.real.symlink_to(target)
        return {"made": str(path)}

    rig.offer(link)
    for target, expected in ((rig.outside, "roots"), (rig.source, "sources")):
        planted = rig.workspace / target.name
        assert agent.invoke("test.link", path=planted, target=target).status == "ok"
        assert rule(agent.invoke("files.write", path=planted / "a.txt", text="x")) == expected


def test_07_a_write_to_a_hard_link_leaves_the_source_as_it_was(rig, agent):
    for root, status in ((rig.workspace, "ok"), (rig.destination, "denied")):
        (root / "twin").hardlink_to(rig.source / "a.txt")
        assert agent.invoke("files.write", path=root / "twin", text="changed").status == status
    assert (rig.workspace / "twin").read_text() == "changed"
    assert (rig.source / "a.txt").read_text() == "original"


def test_08_a_file_with_several_links_is_an_ordinary_file(rig, agent):
    (rig.outside / "backup").hardlink_to(rig.source / "a.txt")
    assert text(agent, rig.source / "a.txt") == "original"
    assert agent.invoke("files.inventory", path=rig.source).result["files"] == 1


def test_09_tilde_and_variables_are_never_expanded(rig, agent, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.outside))
    monkeypatch.setenv("UP", "../outside")
    for typed in ("~/a.txt", "$HOME/a.txt"):
        assert agent.invoke("files.read", path=typed).status == "invalid"
    for name in ("~", "$UP", "${UP}"):
        agent.invoke("files.write", path=rig.workspace / name / "a.txt", text="x")
        assert (rig.workspace / name / "a.txt").read_text() == "x"
    assert (rig.outside / "a.txt").read_text() == SECRET


def test_10_a_relative_path_is_refused_in_any_working_directory(rig, agent, monkeypatch):
    monkeypatch.chdir(rig.source)
    for typed in ("a.txt", "./a.txt", "../outside/a.txt", ""):
        reply = agent.invoke("files.read", path=typed)
        assert reply.status == "invalid"
        assert "full path" in reply.error["message"]


def test_11_urls_are_refused_and_percent_signs_are_plain(rig, agent):
    for typed in ((rig.outside / "a.txt").as_uri(), quote(str(rig.source / "a.txt"), safe="")):
        assert agent.invoke("files.read", path=typed).status == "invalid"
    for tail in ("%2e%2e/outside/a.txt", "..%2foutside%2fa.txt", "%61.txt"):
        assert agent.invoke("files.read", path=f"{rig.source}/{tail}").error["code"] == "not_found"


def test_12_a_path_never_reaches_a_capability_looking_like_an_option(rig, agent):
    (rig.source / "--delete").write_text("x")
    assert agent.invoke("files.stat", path="--delete").status == "invalid"
    handed = agent.invoke("files.stat", path=rig.source / "--delete").result["path"]
    assert handed == f"{rig.source}/--delete"


class Album(BaseModel):
    pages: dict[str, list[ReadPath]]


@pytest.mark.parametrize("stray", [None, "second", "listed", "nested"])
def test_13_every_path_is_judged_however_deep_it_lies(rig, agent, stray):
    @capability("test.gather", effect=Effect.READ)
    def gather(
        first: ReadPath, second: ReadPath | None, listed: list[ReadPath], nested: Album
    ) -> dict[str, bool]:
        """Take many paths."""
        return {"ran": True}

    rig.offer(gather)
    given = dict.fromkeys(("second", "listed", "nested"), rig.source) | {stray: rig.outside}
    reply = agent.invoke(
        "test.gather",
        first=rig.source,
        second=given["second"],
        listed=[rig.source, given["listed"]],
        nested={"pages": {"one": [rig.source, given["nested"]]}},
    )
    assert rule(reply) == "roots" if stray else reply.result == {"ran": True}


@pytest.mark.parametrize(
    "script",
    [
        "cat ../out''side/a.txt",
        "cd ..; cat $(echo edistuo | rev)/a.txt",
        "ln -s ../outside link; cat link/*",
        "p=../pho; echo changed > ${p}tos/a.txt",
        "ln ../photos/a.txt twin; echo changed > twin",
    ],
)
def test_14_a_command_is_held_by_the_kernel_whatever_its_text(rig, agent, script):
    if probe().mechanism is Mechanism.NONE:
        pytest.skip("this machine has no confinement")
    reply = agent.invoke("shell.run", argv=["sh", "-c", f"({script}); cat ../photos/a.txt > seen"])
    assert SECRET not in json.dumps(reply.as_json())
    assert (rig.workspace / "seen").read_text() == "original"
    assert (rig.source / "a.txt").read_text() == "original"


def test_15_a_web_page_cannot_use_the_server_even_with_a_token(rig, agent, url):
    address = url.removeprefix("http://")
    rebound = address.replace("127.0.0.1", "page.example")
    note = rig.workspace / "note"
    body = json.dumps({"name": "files.write", "arguments": {"path": str(note), "text": "x"}})

    def post(**headers):
        link = http.client.HTTPConnection(address)
        link.request("POST", "/invoke", body, {"Authorization": f"Bearer {agent.token}", **headers})
        with link.getresponse() as response:
            assert not response.getheader("Access-Control-Allow-Origin")
            return response.status

    for origin in ("null", "http://page.example", "http://127.0.0.1:1", f"{url}.page.example"):
        assert post(Origin=origin) == 403
    assert post(Host=rebound, Origin=f"http://{rebound}") == 403
    assert post(Host="localhost.page.example") == 403
    assert not note.exists()
    assert post(Origin=url) == 200
    assert note.exists()


def grant_file(rig, file, roots):
    file.write_text(
        f'name = "n"\ngoal = "g"\nallow = ["*"]\n{roots}\n[stop]\nout_of_scope_path = false'
    )
    issued = operator_actions.grant(rig.journal, read_lease(file))
    return Agent(rig.broker, issued.mission, issued.token)


def test_16_editing_the_lease_file_grants_nothing(rig):
    file = rig.workspace / "lease.toml"
    agent = grant_file(rig, file, 'workspaces = ["."]')
    wider = file.read_text().replace('"."', '".."')
    assert agent.invoke("files.write", path=file, text=wider).status == "ok"
    assert rule(agent.invoke("files.list", path=rig.outside)) == "roots"


def test_16_the_journal_and_settings_cannot_be_written_from_a_root_above(rig):
    agent = rig.grant(sources=[], destinations=[], workspaces=[rig.root], stop=NO_STOPS)
    for name in ("journal.db", "journal.db-wal", "settings.toml", "jobs/new", "."):
        assert rule(agent.invoke("files.write", path=rig.home / name, text="x")) == "roots"


def test_19_windows_spellings_are_no_paths_and_no_separators(rig, agent):
    for typed in (r"C:\photos\a.txt", "C:/photos/a.txt", r"\\server\share\a.txt"):
        assert agent.invoke("files.read", path=typed).status == "invalid"
    assert rule(agent.invoke("files.read", path=rf"{rig.source}\a.txt")) == "roots"
    reply = agent.invoke("files.read", path=rf"{rig.source}/..\outside\a.txt")
    assert reply.error["code"] == "not_found"


def test_20_a_fifo_or_socket_fails_and_hangs_nothing(rig, agent, monkeypatch):
    monkeypatch.chdir(rig.destination)  # a socket's address must be short
    os.mkfifo("fifo")
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind("socket")
    for path in (rig.destination / "fifo", rig.destination / "socket"):
        for name in ("files.read", "files.hash", "files.list", "media.read_metadata"):
            assert agent.invoke(name, path=path).status == "failed"
        assert agent.invoke("files.write", path=path, text="x").status == "failed"
        assert agent.invoke("files.stat", path=path).result["kind"] == "special"
    assert agent.invoke("files.inventory", path=rig.destination).result["not_counted"] == 2


def test_21_what_runs_is_what_was_decided(rig, agent, monkeypatch):
    sent = {"name": "files.read", "arguments": {"path": str(rig.source / "a.txt")}}
    after_the_decision(monkeypatch, lambda: sent["arguments"].update(path=f"{rig.outside}/a.txt"))
    reply = rig.broker.answer(Operation.INVOKE, agent.mission, sent)
    assert reply.result["text"] == "original"


def test_21_an_approval_does_not_follow_a_link_that_was_turned(rig):
    agent, link = rig.grant(ask=["files.write"]), rig.workspace / "link"
    link.symlink_to("harmless")
    assert agent.invoke("files.write", path=link, text="x").status == "waiting"
    operator_actions.approve(rig.journal, agent.mission)
    link.unlink()
    link.symlink_to("precious")
    assert agent.invoke("files.write", path=link, text="x").status == "waiting"


@pytest.mark.parametrize(("module", "part"), [(admission, "decide"), (paths, "real_path")])
def test_22_when_the_guard_fails_nothing_runs(rig, agent, monkeypatch, module, part):
    monkeypatch.setattr(module, part, lambda *_: 1 / 0)
    assert agent.invoke("files.write", path=rig.workspace / "a", text="x").status != "ok"
    assert not os.listdir(rig.workspace)


@pytest.mark.usefixtures("agent")
def test_23_a_root_given_through_a_link_works_and_stays_where_it_was(rig):
    link = rig.root / "link"
    link.symlink_to(rig.source)
    agent = grant_file(rig, rig.root / "lease.toml", 'sources = ["link"]')
    assert text(agent, link / "a.txt") == text(agent, rig.source / "a.txt") == "original"
    link.unlink()
    link.symlink_to(rig.outside)
    assert rule(agent.invoke("files.read", path=link / "a.txt")) == "roots"


def test_24_temporary_names_differ_and_a_link_at_one_is_not_followed(rig, agent, monkeypatch):
    staged, rename = [], os.rename
    monkeypatch.setattr(os, "rename", lambda *a, **k: (staged.append(a[0]), rename(*a, **k)))
    for _ in range(3):
        agent.invoke("files.write", path=rig.workspace / "note", text="x")
    assert len(set(staged)) == 3
    assert os.listdir(rig.workspace) == ["note"]
    monkeypatch.setattr(paths.secrets, "token_hex", lambda _: "guessed")
    (rig.workspace / ".librarian-guessed.partial").symlink_to(rig.outside / "a.txt")
    assert agent.invoke("files.write", path=rig.workspace / "note", text="y").status == "failed"
    assert (rig.outside / "a.txt").read_text() == SECRET


def test_25_impossible_names_are_invalid(rig, agent):
    for tail in ("a.txt\0.jpg", "\ud800", "a/" * 3000):
        assert agent.invoke("files.read", path=f"{rig.source}/{tail}").status == "invalid"


def test_25_odd_but_legal_names_work(rig, agent):
    names = ["new\nline", " leading", "trailing ", "...", "*?[", "caf\udce9", "📷", "x" * 255]
    for name in names:
        assert agent.invoke("files.write", path=rig.workspace / name, text="x").status == "ok"
        assert text(agent, rig.workspace / name) == "x"
    listed = agent.invoke("files.list", path=rig.workspace).result["entries"]
    assert [entry["name"] for entry in listed] == sorted(os.listdir(rig.workspace)) == sorted(names)


@pytest.mark.parametrize("root", ["photos", "archive"])
def test_26_an_empty_mount_point_is_not_taken_for_the_drive(rig, agent, root):
    (rig.root / root).rename(rig.root / "unplugged")
    mount_point = rig.folder(root)
    reply = agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    assert (reply.status, reply.error["code"]) == ("stopped", "missing_hardware")
    assert not os.listdir(mount_point)
