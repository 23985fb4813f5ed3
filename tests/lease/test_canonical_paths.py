"""No. 17 of the known failures: letter case and Unicode forms that name one folder."""

import os
from unicodedata import normalize

import pytest

from fractal_librarian.base.errors import InputError

NO_STOPS = {"out_of_scope_path": False, "repeated_refusals": 0}
SPELLINGS = [
    ("Photos", "pHOTOS"),
    ("Caf\u00e9", "Cafe\u0301"),
    ("Фото", "фОТО"),
    ("사진", normalize("NFD", "사진")),
    ("2020", "2020."),
]


@pytest.fixture
def folding(rig, monkeypatch):
    """Mounting exFAT takes privileges, so look-ups in the scratch folder are folded here."""
    listdir = os.listdir

    def fold(name):
        return normalize("NFC", name).lower().rstrip(".")

    def listed(folder, name):
        try:
            return next((n for n in listdir(folder) if fold(n) == fold(name)), name)
        except OSError:
            return name

    def find(path, dir_fd):
        if dir_fd is not None:
            flags = os.O_RDONLY | os.O_DIRECTORY
            folder = real_open(".", flags, dir_fd=dir_fd)
            name = listed(folder, path)
            os.close(folder)
            return name
        if isinstance(path, int) or not str(path).startswith(f"{rig.root}/"):
            return path
        found = str(rig.root)
        for name in str(path).removeprefix(f"{rig.root}/").split("/"):
            found += "/" + listed(found, name)
        return found

    def folded(call):
        return lambda path, *a, **k: call(find(path, k.get("dir_fd")), *a, **k)

    real_open = os.open
    for name in ("open", "stat", "lstat", "access", "mkdir", "listdir", "scandir"):
        monkeypatch.setattr(os, name, folded(getattr(os, name)))


@pytest.mark.usefixtures("folding")
@pytest.mark.parametrize(("listed", "typed"), SPELLINGS)
def test_17_a_nested_source_is_read_only_in_every_spelling(rig, listed, typed):
    source = rig.folder(f"work/{listed}")
    (source / "a.txt").write_text("original")
    agent, path = rig.grant(sources=[source]), rig.workspace / typed / "a.txt"
    assert agent.invoke("files.read", path=path).result["text"] == "original"
    reply = agent.invoke("files.write", path=path, text="changed")
    assert (source / "a.txt").read_text() == "original"
    assert reply.error["rule"] == "sources"


@pytest.mark.usefixtures("folding")
def test_17_the_state_is_out_of_reach_in_every_spelling(rig):
    agent = rig.grant(sources=[], destinations=[], workspaces=[rig.root], stop=NO_STOPS)
    assert agent.invoke("files.stat", path=rig.root / "HOME/journal.db").status == "denied"
    assert agent.invoke("files.write", path=rig.root / "Home/new", text="x").status == "denied"


@pytest.mark.usefixtures("folding")
def test_17_another_spelling_of_a_root_is_no_stray_path(rig):
    assert rig.grant().invoke("files.list", path=rig.root / "PHOTOS").status == "ok"


@pytest.mark.usefixtures("folding")
def test_17_a_root_is_granted_only_as_its_disk_spells_it(rig):
    with pytest.raises(InputError, match=f"is spelt {rig.source} on its disk"):
        rig.grant(sources=[rig.root / "PHOTOS"])


@pytest.mark.parametrize(("listed", "typed"), SPELLINGS)
def test_17_names_that_the_filesystem_tells_apart_stay_apart(rig, listed, typed):
    source, other = rig.folder(f"work/{listed}"), rig.workspace / typed
    if other.exists():
        pytest.skip("this filesystem folds these names")
    agent = rig.grant(sources=[source])
    for name in ("makes the folder", "finds the folder"):
        assert agent.invoke("files.write", path=other / name, text="x").status == "ok"
    assert (len(os.listdir(source)), len(os.listdir(other))) == (0, 2)
    assert rig.grant(sources=[source], workspaces=[]).invoke("files.list", path=other).error
