import errno
import io
import itertools
import json
import os
import random
import struct
import zipfile

import pytest

from fractal_librarian.archive.check.zip_layout import lists_all_data
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.sources import SourceFolder
from tests.archive.drives import Job, Steered, album, fail_to_open, fill, jpeg, kinds

ALBUM = "Takeout/Google Photos/Trip"
ZIP = "takeout-20240301T101500Z-001.zip"
PHOTO = f"{ZIP}/{ALBUM}/a.jpg"


def packed(members, method=zipfile.ZIP_DEFLATED, edit=lambda entries: None):
    """`edit` may change the list of members before it is written."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for name, content in members.items() if isinstance(members, dict) else members:
            file.writestr(zipfile.ZipInfo(name, (2019, 3, 15, 12, 0, 0)), content, method)
        edit(file.filelist)
    return stream.getvalue()


def sidecar(title):
    return json.dumps({"title": title, "photoTakenTime": {"timestamp": "1399291200"}}).encode()


def two_photos():
    return {f"{ALBUM}/a.jpg": jpeg(salt="a"), f"{ALBUM}/b.jpg": jpeg(salt="b")}


def changed(**fields):
    return lambda entries: [setattr(entries[0], *field) for field in fields.items()]


def reasons(result):
    return " ".join(problem.message for problem in result.problems)


@pytest.mark.parametrize(
    "names",
    [
        (ZIP, ZIP.replace("001", "002")),
        (ZIP, ZIP.replace("001", "002 (1)")),
        ("part1.ZIP", "part2.zip"),
    ],
)
def test_a_sidecar_in_another_zip_dates_its_photo(tmp_path, names):
    photo, beside = jpeg(None), sidecar("a.jpg")
    parts = packed({f"{ALBUM}/a.jpg": photo}), packed({f"{ALBUM}/a.jpg.json": beside})
    job = Job.of(tmp_path, dict(zip(names, parts, strict=True)))
    checked = job.import_().check
    assert job.stored() == {"2014/05/a.jpg": photo, "2014/05/a.jpg.json": beside}
    assert (checked.safe, checked.counts.stored, checked.unopened) == (True, 2, ())
    assert job.classify().read == 0
    assert job.verify().complete


def test_zips_give_the_same_archive_as_their_unpacked_files(tmp_path):
    files = {f"Takeout/{name}": content for name, content in album(150).items()}
    files[f"{ALBUM}/undated é.jpg"] = jpeg(None)
    files[f"{ALBUM}/large.jpg"] = jpeg(salt="large") + random.Random(0).randbytes(17 << 20)
    zipped = Job.of(tmp_path / "zipped", {ZIP: packed({"Takeout/": b"", **files}, 0)})
    plain = Job.of(tmp_path / "plain", files)
    assert zipped.import_().check.counts == plain.import_().check.counts
    assert zipped.stored() == plain.stored()


def test_the_day_of_the_download_dates_no_photo(tmp_path):
    job = Job.of(tmp_path, {"takeout-20180301T101500Z-001.zip": packed({"a.jpg": jpeg(None)})})
    job.import_()
    assert list(job.stored()) == ["_uncertain/2019/03/a.jpg"]


def test_other_zips_are_stored_whole_and_a_folder_may_be_named_like_a_zip(tmp_path):
    thesis = packed({"figure.jpg": jpeg(salt="figure")})
    job = Job.of(tmp_path, {"thesis.zip": thesis, f"{ZIP}/{ZIP}": packed({"a.jpg": jpeg()})})
    assert job.import_().check.unopened == ("thesis.zip",)
    assert job.stored() == {"_unsupported/thesis.zip": thesis, "2020/11/a.jpg": jpeg()}


def test_check_names_the_member_whose_copy_is_missing(tmp_path):
    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    job.import_()
    (job.destination / "2020/11/a.jpg").unlink()
    checked = job.check()
    assert (checked.safe, checked.missing) == (False, (PHOTO,))
    assert job.import_().check.safe


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: packed(two_photos(), edit=changed(CRC=1)), "damaged"),
        (lambda: packed(two_photos(), edit=changed(file_size=5)), "damaged"),
        (lambda: packed(two_photos(), edit=changed(file_size=5000)), "damaged"),
        (lambda: packed(two_photos(), edit=changed(flag_bits=1)), "encrypted"),
        (lambda: packed(two_photos(), edit=changed(compress_type=12)), "other than deflate"),
        (lambda: packed([*two_photos().items(), (f"{ALBUM}/a.jpg", b"x")]), "2 files of this"),
        (lambda: packed([*two_photos().items(), (f"{ALBUM}/./a.jpg", b"x")]), "2 files of this"),
    ],
)
def test_a_bad_member_is_unsafe_until_it_is_waived(tmp_path, make, reason):
    job = Job.of(tmp_path, {ZIP: make()})
    checked = job.import_().check
    assert (checked.safe, checked.unreadable) == (False, (PHOTO,))
    assert reason in reasons(checked)
    assert list(job.stored()) == ["2020/11/b.jpg"]
    job.waive(PHOTO)
    assert job.import_().check.waived == (PHOTO,)
    assert job.verify().complete


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: packed(two_photos())[:-40], "incomplete"),
        (lambda: b"<html>Sign in</html>", "incomplete"),
        (lambda: packed({}), "no files"),
        (lambda: packed({"Takeout/Google Photos": b"x", **two_photos()}), "a file and a folder"),
        (lambda: packed({"Takeout/../../a.jpg": jpeg()}), "leads outside"),
        (lambda: packed({"/a.jpg": jpeg()}), "leads outside"),
        (lambda: packed({"..\\a.jpg": jpeg()}), "leads outside"),
        (lambda: packed(two_photos(), edit=changed(file_size=1 << 30)), "zip bomb"),
        (
            lambda: bytes(33 << 20) + struct.pack("<4s8xL6x", b"PK\5\6", 33 << 20),
            "list of files is over",
        ),
    ],
)
def test_a_bad_zip_is_refused_and_can_be_downloaded_again(tmp_path, make, reason):
    job = Job.of(tmp_path, {ZIP: make()})
    checked = job.import_().check
    assert (checked.safe, checked.unreadable, job.stored()) == (False, (ZIP,), {})
    assert reason in reasons(checked)
    fill(job.source, {ZIP: packed(two_photos())})
    assert job.import_().check.safe
    assert job.verify().complete


@pytest.mark.parametrize("omitted", [0, 1, 2])
def test_a_member_that_the_zip_does_not_list_is_noticed(tmp_path, omitted):
    members = {**two_photos(), "Takeout/c": b""}
    job = Job.of(tmp_path, {ZIP: packed(members, edit=lambda entries: entries.pop(omitted))})
    checked = job.import_().check
    assert (checked.safe, checked.unreadable, checked.counts.stored) == (False, (ZIP,), 2)
    job.waive(ZIP)
    assert job.import_().check.safe


def test_a_zip_that_was_written_as_a_stream_is_safe(tmp_path):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in two_photos().items():
            with file.open(name, "w", force_zip64=True) as member:
                member.write(content)
    assert Job.of(tmp_path, {ZIP: pipe.getvalue()}).import_().check.safe


def test_any_damaged_byte_gives_the_right_data_or_an_os_error(tmp_path):
    whole, refused = packed({"a": b"one" * 9, "b": b"two"}), 0
    with SourceFolder(tmp_path, Steered()) as source:
        for position, mask in itertools.product(range(len(whole)), (1, 8, 255)):
            data = bytearray(whole)
            data[position] ^= mask
            (tmp_path / (name := f"{position}-{mask}.zip")).write_bytes(data)
            try:
                opened = source.open_zip(name)
                members = [opened.open(member) for member in opened.members]
                read = [member.read(100) + member.read(100) for member in members]
                assert read == [b"one" * 9, b"two"] or not lists_all_data(opened)
            except OSError:
                refused += 1
    assert refused > len(whole)


def test_a_damaged_copy_is_restored_from_its_zip(tmp_path):
    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    job.import_()
    (job.destination / "2020/11/a.jpg").write_bytes(b"rot")
    assert job.import_().check.safe
    assert job.stored()["2020/11/a.jpg"] == jpeg(salt="a")


def test_patterns_apply_inside_a_zip(tmp_path):
    members = {**two_photos(), "Takeout/Mail/a/1": b"1", "Takeout/Mail/2": b"2"}
    job = Job.of(tmp_path, {ZIP: packed(members)})
    checked = job.import_(exclude=["Mail", "a.jpg"]).check
    assert (checked.safe, checked.excluded) == (True, (PHOTO, f"{ZIP}/Takeout/Mail"))
    assert list(job.stored()) == ["2020/11/b.jpg"]


def test_a_member_that_the_lease_hides_is_neither_copied_nor_named_nor_safe(tmp_path):
    class Hiding(Steered):
        def protects(self, path, *, write):
            return path.endswith("/a.jpg")

    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    job.classify(Hiding())
    job.copy(Hiding())
    checked = job.check(Hiding())
    assert list(job.stored()) == ["2020/11/b.jpg"]
    assert not checked.safe
    assert "a.jpg" not in repr(checked)


def test_a_zip_that_is_removed_before_the_copy_loses_its_members(tmp_path):
    job = Job.of(tmp_path, {ZIP: packed(two_photos()), "c.jpg": jpeg()})
    job.classify()
    (job.source / ZIP).unlink()
    assert kinds(job.copy()) == {"source_missing"}
    assert job.classify().lost == 2


def test_a_zip_that_cannot_be_opened_for_a_while_loses_nothing(tmp_path, monkeypatch):
    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    job.classify()
    with monkeypatch.context() as patch:
        fail_to_open(patch, errno.EACCES, ZIP)
        assert job.classify().lost == 0
        assert not job.check().safe
    assert job.import_().check.safe


def test_the_members_of_a_private_zip_are_private(tmp_path):
    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    os.chmod(job.source / ZIP, 0o600)
    job.import_()
    assert (job.destination / "2020/11/a.jpg").stat().st_mode & 0o077 == 0


def test_a_zip_that_was_stored_whole_stays_valid(tmp_path, monkeypatch):
    data = packed({**two_photos(), "Takeout/index.html": b"<html>"})
    job = Job.of(tmp_path, {ZIP: data})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(SourceFolder, "is_export", lambda *_: False)
        job.import_()
    assert job.verify().complete
    assert job.import_().check.unopened == (ZIP,)
    assert job.stored() == {f"_unsupported/{ZIP}": data}
    moved = Job(job.source.rename(tmp_path / "moved"), job.destination)
    assert moved.check().safe
    assert moved.import_().check.counts.stored == 3
    assert len(moved.stored()) == 4


def test_a_zip_given_as_the_source_is_explained(tmp_path):
    job = Job.of(tmp_path, {ZIP: packed(two_photos())})
    with pytest.raises(ArchiveError, match="give that folder"):
        Job(job.source / ZIP, job.destination).import_()
