import os
import signal
import subprocess
import sys

import pytest
from blake3 import blake3


def test_reading_capabilities_describe_a_folder_truly(rig):
    (rig.folder("photos/sub") / "b.JPG").write_bytes(b"12345")
    (rig.source / "a.txt").write_text("hello")
    (rig.source / "link").symlink_to(rig.outside)
    agent = rig.grant()
    listed = agent.invoke("files.list", path=rig.source).result["entries"]
    assert [(e["name"], e["kind"]) for e in listed] == [
        ("a.txt", "file"),
        ("link", "link"),
        ("sub", "folder"),
    ]
    counted = agent.invoke("files.inventory", path=rig.source).result
    assert (counted["files"], counted["bytes"], counted["not_counted"]) == (2, 10, 1)
    assert counted["by_extension"] == {".txt": 1, ".jpg": 1}
    hashed = agent.invoke("files.hash", path=rig.source / "a.txt").result
    assert hashed["blake3"] == blake3(b"hello").hexdigest()
    assert agent.invoke("files.stat", path=rig.source / "none").error["code"] == "not_found"


def pages(agent, name, path):
    replies = [agent.invoke(name, path=path)]
    while '"offset"' in replies[-1].next:
        replies.append(agent.follow(replies[-1]))
    return [reply.result for reply in replies]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Café, 5 €", "cp1252"),
        ("Привет, как дела? Это проверка.", "cp1251"),
        ("a" * 210_000 + " Café crème, à bientôt", "cp1252"),
        ("こんにちは、世界。これはテストです。" * 900, "cp932"),
        ("a" + 'é"🎉\r\n' * 3000, "utf-8"),
        ("a" + "é🎉\r\n" * 3000, "utf-8-sig"),
        ("a" + "é🎉\r\n" * 3000, "utf-16"),
        ("\x1b[31mé\x08\x08\x07", "utf-8"),
        ("# coding: latin-1\né", "utf-8"),
        ("+AGEAYg- ~{<:Ky2;S{#,NpJ)l6HK!#~}", "utf-8"),
        ("", "utf-8"),
    ],
    ids=lambda value: ascii(value[:10]),
)
def test_following_next_gives_the_whole_text_and_its_encoding(rig, text, encoding):
    (path := rig.source / "a").write_bytes(text.encode(encoding))
    read = pages(rig.grant(), "files.read", path)
    assert "".join(page["text"] for page in read) == text
    assert text.encode(read[-1]["encoding"]) == path.read_bytes()


def test_later_pages_keep_the_byte_order(rig):
    (path := rig.source / "a").write_bytes(("\ufeff" + "é\n" * 5000).encode("utf-16-be"))
    assert "".join(p["text"] for p in pages(rig.grant(), "files.read", path)) == "é\n" * 5000


def test_a_page_ends_with_a_whole_line(rig):
    (path := rig.source / "a").write_text("KEY=é123456789\n" * 1000)
    assert {page["text"][-1] for page in pages(rig.grant(), "files.read", path)} == {"\n"}


def test_a_picture_is_not_text(rig):
    (path := rig.source / "a").write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF\0")
    assert rig.grant().invoke("files.read", path=path).error["code"] == "not_text"


def test_following_next_lists_every_name_once(rig):
    names = sorted(f"{n}{'x' * (n % 200)}" for n in range(300))
    for name in names:
        (rig.source / name).touch()
    listed = pages(rig.grant(), "files.list", rig.source)
    assert [entry["name"] for page in listed for entry in page["entries"]] == names


def test_a_read_only_file_is_kept_and_nothing_is_charged(rig):
    (path := rig.workspace / "a").write_text("old")
    path.chmod(0o444)
    agent = rig.grant()
    assert "read-only" in agent.invoke("files.write", path=path, text="new").error["message"]
    assert (path.read_text(), agent.state.bytes_written) == ("old", 0)


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs unnamed files")
def test_a_write_that_is_killed_leaves_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    script = """
import os, pathlib, signal
from fractal_librarian.lease.paths import WritePath
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
WritePath(pathlib.Path.cwd() / "a", pathlib.Path.cwd()).replace(b"new")
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert ended.returncode == -signal.SIGKILL
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_without_unnamed_files_the_next_write_removes_what_a_kill_left(rig, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    old, recent = (f".librarian-{digit * 16}.partial" for digit in "01")
    for name in (old, recent, ".librarian-notes"):
        (rig.workspace / name).touch()
        if name != recent:
            os.utime(rig.workspace / name, (0, 0))
    rig.grant().invoke("files.write", path=rig.workspace / "a", text="new")
    assert set(os.listdir(rig.workspace)) == {"a", recent, ".librarian-notes"}


def test_a_destination_takes_new_files_and_keeps_old_ones(rig):
    agent, path = rig.grant(), rig.destination / "new" / "a.txt"
    seen = [agent.invoke("files.write", path=path, text=text).status for text in ("1", "1", "2")]
    assert seen == ["ok", "ok", "denied"]
    assert path.read_text() == "1"
    assert os.listdir(path.parent) == ["a.txt"]
    assert agent.state.bytes_written == 1


def test_a_workspace_file_is_replaced_and_keeps_its_mode(rig):
    (path := rig.workspace / "run.sh").write_text("old")
    path.chmod(0o750)
    assert rig.grant().invoke("files.write", path=path, text="new").status == "ok"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o750)


def test_a_name_that_is_not_utf8_round_trips(rig):
    (rig.source / os.fsdecode(b"caf\xe9.t\xff")).write_text("x")
    agent = rig.grant()
    name = agent.invoke("files.list", path=rig.source).result["entries"][0]["name"]
    assert agent.invoke("files.read", path=rig.source / name).result["text"] == "x"
    assert agent.invoke("files.inventory", path=rig.source).result["files"] == 1
