import hashlib

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.review import sheets


def load(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return sheets.load(folder)


def test_what_is_present_loads_by_name_with_its_hash_and_cost(tmp_path):
    text = b"A proof covers every source.\n"
    found = load(tmp_path, {"b.rst": text * 9, "a.md": text, ".a.md": text, "plot.png": b"\0"})
    assert [sheet.name for sheet in found] == ["a.md", "b.rst"]
    assert found[0].sha256 == hashlib.sha256(text).hexdigest()
    assert 0 < found[0].tokens < found[1].tokens


def test_a_stated_order_keeps_repeats_and_passes_over_what_is_absent(tmp_path):
    order = b"# the key first\nkey.md\ngone.md\nrules.md\n\nkey.md\n"
    found = load(tmp_path, {"order.txt": order, "key.md": b"k", "rules.md": b"r", "a.md": b"k"})
    assert [sheet.name for sheet in found] == ["key.md", "rules.md", "key.md", "a.md"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.md": b"x" * (sheets.LARGEST_SHEET + 1)}, "is over"),
        ({"a.md": b"x" * sheets.LARGEST_SHEET, "order.txt": b"a.md\n" * 3}, "Move some out"),
        ({"a.md": b"x", "order.txt": b"a.md\n" * 51}, "at most 50"),
        ({"a.md": b"\xff\xd8\xff\xe0\0"}, "not text"),
        ({"a.md": b"a\0b"}, "not text"),
        ({"order.txt": b"../a.md"}, "one file from that folder"),
    ],
)
def test_a_bad_folder_is_refused_with_the_fix(tmp_path, files, said):
    with pytest.raises(InputError, match=said):
        load(tmp_path, files)


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Cannot list"):
        sheets.load(tmp_path / "wb")
