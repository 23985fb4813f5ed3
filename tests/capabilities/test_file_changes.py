import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fractal_librarian.archive import disk


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


SAVED_AS = [
    ("utf-8", ""),
    ("utf-8", "\ufeff"),
    ("utf-16-le", "\ufeff"),
    ("utf-16-be", "\ufeff"),
    ("cp1252", ""),
]
LETTER = "Chère Zoé,\nle café coûte 5 €.\nÀ bientôt, et merci pour la crème brûlée"


def test_search_and_edit_handle_every_encoding_and_line_ending(rig):
    agent, file = rig.grant(), rig.workspace / "letter.txt"
    for encoding, mark in SAVED_AS:
        for ending in ("\n", "\r\n", "\r"):
            file.write_bytes((mark + LETTER).replace("\n", ending).encode(encoding))
            (match,) = agent.invoke("files.search", path=file, text="CAFÉ").result["matches"]
            assert (match["line"], match["text"]) == (2, "le café coûte 5 €.")
            reply = agent.invoke("files.edit", path=file, old="5 €.\nÀ", new="6 €.\nP.S.\nÀ")
            expected = LETTER.replace("5 €.", "6 €.\nP.S.")
            assert file.read_bytes() == (mark + expected).replace("\n", ending).encode(encoding)
            assert (reply.result["line"], reply.result["text"].lstrip("\ufeff")) == (2, expected)


def test_append_adds_one_line_in_the_files_own_encoding_and_line_ending(rig):
    agent, file = rig.grant(), rig.workspace / "letter.txt"
    for encoding, mark in SAVED_AS:
        for last in ("", "\n"):
            file.write_bytes((mark + LETTER + last).replace("\n", "\r\n").encode(encoding))
            agent.invoke("files.append", path=file, text="Zoé")
            expected = f"{mark}{LETTER}\nZoé\n".replace("\n", "\r\n")
            assert file.read_bytes() == expected.encode(encoding)
    assert (
        rig.grant(deny=["files.write"]).invoke("files.append", path=file, text="x").status
        == "denied"
    )


def test_new_capabilities_do_not_get_round_a_limit(rig):
    fill(rig.workspace, "diary.txt")
    file = rig.workspace / "diary.txt"
    capped = rig.grant(budget={"calls_of": {"files.wri*": 0}})
    assert capped.invoke("files.append", path=file, text="x").status == "denied"
    blind = rig.grant(deny=["files.read"])
    assert blind.invoke("files.append", path=file, text="x").result["text"] == ""
    unlisted = rig.grant(ask=["files.list"])
    assert unlisted.invoke("files.search", path=rig.workspace, text="*").result["names"] == []


def test_search_also_matches_names_but_no_hidden_one(rig):
    fill(rig.workspace, "a.PDF", "old/b.pdf", "secret.pdf", "pdf-notes.txt")
    agent = rig.grant(hidden=["secret.*"])
    found = agent.invoke("files.search", path=rig.workspace, text="*.pdf").result
    assert {os.path.basename(name) for name in found["names"]} == {"a.PDF", "b.pdf"}
    assert (
        agent.invoke("files.search", path=rig.workspace, text="pdf").result["names_matching"] == 3
    )


def test_a_delete_names_what_is_left_only_to_an_agent_that_may_list_it(rig):
    fill(rig.workspace, "a.tmp", "b.tmp", "c.tmp", ".env")
    reply = rig.grant(hidden=[".env"]).invoke("files.delete", path=rig.workspace / "a.tmp")
    assert reply.result["still_there"] == ["b.tmp", "c.tmp"]
    reply = rig.grant(deny=["files.list"]).invoke("files.delete", path=rig.workspace / "b.tmp")
    assert reply.result["still_there"] is None


def test_an_edit_keeps_mixed_endings_and_the_mode(rig):
    file = rig.workspace / "run.sh"
    file.write_bytes(b"one\ntwo\r\nthree\n")
    file.chmod(0o750)
    rig.grant().invoke("files.edit", path=file, old="two", new="2\n\\1")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"one\n2\r\n\\1\r\nthree\n", 0o750)


@pytest.mark.parametrize(
    ("data", "old", "new", "error"),
    [
        (b"a\nxxx\n", "xx", "", {"code": "many_matches", "lines": [2, 2]}),
        (b"def f():\n\treturn a+b\n", "  return a + b", "", {"nearest": "\treturn a+b"}),
        (b"x = 1\ntotal = price * count\n", "total = prize * count", "", {"nearest_line": 2}),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "PNG", "", {"code": "not_text"}),
        (LETTER.encode("cp1252"), "Zoé", "Зоя", {"code": "encoding"}),
        # cp932 has two codes for this sign, and writes the other one.
        (
            "これは日本語の文章です。".encode("cp932") * 9 + b"\x87\x90 x",
            "x",
            "",
            {"code": "encoding"},
        ),
    ],
)
def test_an_edit_that_cannot_be_exact_changes_nothing(rig, data, old, new, error):
    (file := rig.workspace / "a").write_bytes(data)
    reply = rig.grant().invoke("files.edit", path=file, old=old, new=new)
    assert error.items() <= reply.error.items()
    assert file.read_bytes() == data


def test_parallel_edits_of_one_file_all_take_effect(rig):
    agent, file = rig.grant(), rig.workspace / "a"
    file.write_text("abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        for c in "abcdefgh":
            pool.submit(agent.invoke, "files.edit", path=file, old=c, new=c.upper())
    assert file.read_text() == "ABCDEFGH"


def test_search_pages_and_passes_over_binary_files_and_links(rig):
    (rig.source / "a.txt").write_text("needle\n" * 70)
    (rig.source / "b.bin").write_bytes(b"\0\1\2needle\xff\xfe\0\0\3")
    (rig.folder("photos/sub") / "long.js").write_text("x" * (2**20 - 3) + "needle" + "x" * 999)
    (rig.outside / "c.txt").write_text("needle")
    (rig.source / "link").symlink_to(rig.outside / "c.txt")
    agent = rig.grant()
    replies = [agent.invoke("files.search", path=rig.source, text="needle")]
    while '"offset"' in replies[-1].next:
        replies.append(agent.follow(replies[-1]))
    found = [match for reply in replies for match in reply.result["matches"]]
    expected = [("a.txt", n) for n in range(1, 71)] + [("long.js", 1)]
    assert [(os.path.basename(match["path"]), match["line"]) for match in found] == expected
    assert "needle" in found[-1]["text"]


def test_one_call_moves_many_files(rig):
    work, agent = rig.workspace, rig.grant()
    fill(work, "a.pdf", "b [1].pdf", ".c.pdf", "d.txt", "e.txt", "f.txt")
    assert agent.invoke("files.move", path=work / "*.pdf", to=work / "pdf").result["count"] == 2
    agent.invoke("files.move", path=[work / "d.txt"], to=work / "notes")
    agent.invoke("files.move", path=work / "e.txt", to=f"{work}/new/")
    agent.invoke("files.move", path=work / "f.txt", to=work / "deep/er/g.txt")
    agent.invoke("files.move", path=work / "new", to=work / "notes")
    moved = {"pdf/a.pdf", "pdf/b [1].pdf", "notes/d.txt", "notes/new/e.txt", "deep/er/g.txt"}
    assert set(tree(work)) == {".c.pdf", *moved}


@pytest.mark.parametrize("name", ["files.move", "files.copy"])
def test_a_call_with_one_bad_path_changes_nothing(rig, name):
    work, agent = rig.workspace, rig.grant(stop={"repeated_refusals": 0})
    fill(work, "a", "b", "x/a", "to/b")
    before = tree(work)
    for path, to, code in (
        (work / "a", work / "b", "exists"),
        ([work / "a", work / "b"], work / "to", "exists"),
        ([work / "a", work / "x/a"], work / "new", "exists"),
        ([work / "a", work / "none"], work / "new", "not_found"),
        (work / "*.none", work / "new", "not_found"),
        (work / "x", work / "x/y", "into_itself"),
        (work / "a", rig.source / "a", "denied"),
    ):
        assert agent.invoke(name, path=path, to=to).error["code"] == code
    assert tree(work) == before


@pytest.mark.parametrize("terms", [{}, {"bind": {"files.*": {"path": "write"}}}])
def test_move_and_delete_act_on_a_link_and_not_its_target(rig, terms):
    work, agent = rig.workspace, rig.grant(**terms)
    fill(work, "real")
    (work / "link").symlink_to("real")
    agent.invoke("files.move", path=work / "link", to=work / "renamed")
    assert os.readlink(work / "renamed") == "real"
    agent.invoke("files.delete", path=work / "renamed")
    assert os.listdir(work) == ["real"]


def test_a_copy_keeps_times_and_modes_and_spends_the_budget(rig):
    fill(rig.source, "trip/a.txt")
    (original := rig.source / "trip/a.txt").chmod(0o600)
    os.utime(original, (1, 1_000_000))
    agent = rig.grant(budget={"bytes_written": 15})
    assert agent.invoke("files.copy", path=rig.source / "trip", to=rig.destination).status == "ok"
    status = (rig.destination / "trip/a.txt").stat()
    assert (status.st_mtime, status.st_mode & 0o777) == (1_000_000, 0o600)
    assert agent.invoke("files.copy", path=original, to=rig.destination).status == "stopped"
    assert tree(rig.destination) == {"trip/a.txt": "trip/a.txt"}


def test_a_move_to_another_drive_copies_and_then_deletes(rig, monkeypatch):
    def other_drive(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(disk, "publish", other_drive)
    fill(rig.workspace, "d/a", "d/e/b")
    rig.grant().invoke("files.move", path=rig.workspace / "d", to=rig.destination)
    assert (tree(rig.workspace), set(tree(rig.destination))) == ({}, {"d/a", "d/e/b"})


def test_deleting_a_full_folder_must_be_asked_for(rig):
    work, agent = rig.workspace, rig.grant()
    fill(work, "d/a", "old/_audit/log")
    assert agent.invoke("files.delete", path=work / "d").error["code"] == "not_empty"
    for kept in (work, work / "old"):
        assert agent.invoke("files.delete", path=kept, recursive=True).status == "denied"
    assert agent.invoke("files.delete", path=work / "d", recursive=True).status == "ok"
    assert set(tree(work)) == {"old/_audit/log"}


@pytest.mark.parametrize(
    ("terms", "status"),
    [
        ({"deny": ["files.write"]}, "denied"),
        ({"ask": ["files.write"]}, "waiting"),
        ({"bind": {"files.write": {"text": ["a"]}}}, "denied"),
        ({"deny": ["files.write"], "allow": ["files.delete"]}, "ok"),
    ],
)
def test_a_limit_on_writing_also_limits_deleting_unless_that_is_named(rig, terms, status):
    fill(rig.workspace, "a")
    assert rig.grant(**terms).invoke("files.delete", path=rig.workspace / "a").status == status


def test_discovery_finds_them_for_everyday_wording(rig):
    agent = rig.grant()
    wanted = {
        "files.search": ["grep for TODO", "which file mentions the invoice", "find text in files"],
        "files.edit": ["fix a typo", "change one line of code", "replace a word in a file"],
        "files.move": ["rename a file", "put the PDFs in a subfolder", "tidy my downloads"],
        "files.copy": ["duplicate a file", "make a copy of this document"],
        "files.delete": ["remove a file", "get rid of temp files", "delete an empty folder"],
    }
    for name, queries in wanted.items():
        for query in queries:
            first = agent.send("discover", {"query": query}).result["matches"][0]
            assert name in str(first), query
