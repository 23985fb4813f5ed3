import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.plan import names
from tests.archive.drives import MARCH_2019, Job, album, fill, jpeg


@pytest.mark.parametrize(
    "pair", [("x.jpg", "x.jpg"), ("x.JPG", "X.jpg"), ("\u00e9.jpg", "e\u0301.jpg"), ("a:", "a?")]
)
def test_different_photos_with_clashing_names_are_both_kept(tmp_path, pair):
    job = Job.of(tmp_path, {f"1/{pair[0]}": jpeg(salt=1), f"2/{pair[1]}": jpeg(salt=2)})
    assert job.finish().complete
    assert [placement for placement, _ in job.places().values()] == ["new", "collision"]
    assert len({folded(path) for path in job.stored()}) == 2


def test_the_earliest_of_identical_files_decides_the_month(tmp_path):
    job = Job.of(tmp_path, {"z.jpg": jpeg(None)})
    fill(job.source, {"a.jpg": jpeg(None)}, MARCH_2019 + 10**8)
    job.classify(limit=1)
    job.classify()
    assert job.places() == {
        "a.jpg": ("duplicate", "_uncertain/2019/03/z.jpg"),
        "z.jpg": ("new", "_uncertain/2019/03/z.jpg"),
    }
    assert job.records()["a.jpg"]["duplicate_of"] == "z.jpg"


def test_the_plan_depends_neither_on_limits_nor_on_readers(tmp_path):
    job = Job.of(tmp_path, album(150))
    job.classify()
    at_once = job.audit("manifest.jsonl").read_bytes()
    job.copy()
    job.classify()
    assert job.audit("manifest.jsonl").read_bytes() == at_once
    shutil.rmtree(job.destination)
    while not job.classify(limit=60).complete:
        pass
    assert job.audit("manifest.jsonl").read_bytes() == at_once


def test_a_place_is_fixed_once_it_is_copied(tmp_path):
    job = Job.of(tmp_path, {"z/x.jpg": jpeg()})
    job.finish()
    fill(job.source, {"a/x.jpg": jpeg("2020:11:01 01:02:03"), "a/twin.jpg": jpeg()})
    assert job.finish().complete
    places = job.places()
    assert places["z/x.jpg"] == ("new", "2020/11/x.jpg")
    assert places["a/twin.jpg"] == ("duplicate", "2020/11/x.jpg")
    assert places["a/x.jpg"][0] == "collision"


@pytest.mark.parametrize("copied_between", [True, False])
def test_a_second_drive_meets_the_first_ones_files_and_names(tmp_path, copied_between):
    first = Job.of(tmp_path, {"x.jpg": jpeg(), "Docs/a": b"file"}, "first")
    second = Job.of(tmp_path, {"y.jpg": jpeg(), "x.jpg": jpeg(salt=1), "docs/a/b": b"b"}, "second")
    first.classify()
    if copied_between:
        first.copy()
    second.classify()
    first.classify()
    assert second.finish().complete
    assert first.places()["x.jpg"] == ("new", "2020/11/x.jpg")
    assert second.places()["y.jpg"] == ("duplicate", "2020/11/x.jpg")
    assert second.records()["y.jpg"]["duplicate_run"] == "001-first"
    assert second.places()["x.jpg"][0] == "collision"
    assert second.stored()["_unsupported/Docs/a_2/b"] == b"b"


def test_files_already_in_the_destination_are_adopted_or_left_alone(tmp_path):
    job = Job.of(tmp_path, {"same.jpg": jpeg(), "other.jpg": jpeg(salt=1)})
    before = {"2020/11/SAME.jpg": jpeg(), "2020/11/Other.jpg": jpeg(salt=2), "readme": b"mine"}
    fill(job.destination, before)
    job.classify()
    result = job.copy()
    assert (result.copied, result.adopted) == (1, 1)
    assert job.places()["other.jpg"][0] == "collision"
    assert job.stored().items() > before.items()
    assert job.verify().complete


def test_a_group_shares_one_suffix_when_one_member_clashes(tmp_path):
    job = Job.of(tmp_path, {"a/x.mov": jpeg(salt=1)})
    job.finish()
    fill(job.source, {"b/x.jpg": jpeg(salt=2), "b/x.mov": jpeg(salt=3), "b/x.jpg.xmp": b"words"})
    job.classify()
    stem = f"2020/11/x_{job.records()['b/x.jpg']['blake3'][:8]}"
    assert {destination for _, destination in job.places().values()} == {
        "2020/11/x.mov",
        *(f"{stem}.{extension}" for extension in ("jpg", "mov", "jpg.xmp")),
    }


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text('aé写😀. :*?"<>|\\\n\udcff', min_size=1, max_size=6), st.integers(1, 120))
def test_any_name_becomes_one_that_windows_shares_accept(piece, times):
    name = names.portable_name(piece * times)
    assert 0 < len(names.suffixed(name, "_0123abcd_99").encode()) <= 255
    assert not set(name) & set(':*?"<>|\\\n/')
    assert name[-1] not in ". "


def test_device_names_are_defused_and_long_names_keep_their_extension():
    assert [names.portable_name(n) for n in ("NUL.jpg", "com1", "null.jpg")] == [
        "_NUL.jpg",
        "_com1",
        "null.jpg",
    ]
    assert names.portable_name("é" * 125 + ".jpg").endswith("é.jpg")
