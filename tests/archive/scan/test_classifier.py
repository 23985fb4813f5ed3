import errno
import os
import shutil

import pytest
from blake3 import blake3

from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.scan.classifier import classify
from tests.archive.drives import Halted, Job, Steered, album, fail_to_open, faults, fill, jpeg


def refusal(call, *arguments, **options):
    with pytest.raises(ArchiveError) as caught:
        call(*arguments, **options)
    return caught.value.cause


def test_each_class_has_its_place_and_nothing_is_copied(tmp_path):
    job = Job.of(tmp_path, {"a/x.jpg": jpeg(), "scan.jpg": jpeg(None), "a/notes.txt": b"hello"})
    result = job.classify()
    records = job.records()
    assert {
        path: (r["class"], r["date_source"], r["destination"]) for path, r in records.items()
    } == {
        "a/x.jpg": ("reliable", "capture", "2020/11/x.jpg"),
        "scan.jpg": ("fallback", "filesystem", "_uncertain/2019/03/scan.jpg"),
        "a/notes.txt": ("unsupported", None, "_unsupported/a/notes.txt"),
    }
    assert records["a/x.jpg"]["taken"] == "2020-11-17T07:12:33"
    assert records["a/x.jpg"]["blake3"] == blake3(jpeg()).hexdigest()
    assert result.complete
    assert os.listdir(job.destination) == ["_audit"]


def test_a_large_file_is_streamed_to_the_same_record(tmp_path):
    content = jpeg() + bytes(3 << 20)
    job = Job.of(tmp_path, {"a.jpg": content})
    job.classify()
    record = job.records()["a.jpg"]
    assert (record["blake3"], record["class"]) == (blake3(content).hexdigest(), "reliable")


def test_a_limit_does_exactly_so_many_more_and_reads_none_twice(tmp_path):
    job = Job.of(tmp_path, album(20))
    steps = [job.classify(limit=limit) for limit in (3, 10, 7, None)]
    assert [(s.records, s.read, s.complete) for s in steps] == [
        (3, 3, False),
        (13, 10, False),
        (20, 7, True),
        (20, 0, True),
    ]


def test_a_halt_at_any_checkpoint_resumes_to_the_same_manifest(tmp_path):
    job, seen = Job.of(tmp_path, album(8)), []
    job.classify(Steered(watch=seen.append))
    whole = job.audit("manifest.jsonl").read_bytes()
    for moment in range(len(seen)):
        shutil.rmtree(job.destination)
        countdown = iter(range(moment))

        def halt(progress, countdown=countdown):
            if next(countdown, None) is None:
                raise Halted

        with pytest.raises(Halted):
            job.classify(Steered(watch=halt))
        job.classify()
        assert job.audit("manifest.jsonl").read_bytes() == whole


def test_a_line_torn_by_a_crash_is_read_again(tmp_path):
    job = Job.of(tmp_path, album(6))
    job.classify()
    log = job.audit("observations.jsonl")
    whole = log.read_bytes()
    log.write_bytes(whole[:-30])
    assert job.classify().read == 1
    assert log.read_bytes().splitlines()[-1] == whole.splitlines()[-1]
    assert job.finish().complete


def test_links_special_files_and_fenced_folders_are_recorded_not_entered(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "keys/k": b"k", "keys2/k": b"2", "lost+found/1": b"1"})
    (job.source / "link").symlink_to(fill(tmp_path / "outside", {"b.jpg": b"b"}))
    os.mkfifo(job.source / "pipe")
    fenced = Steered(unreadable=[job.source / "keys"])
    assert job.classify(fenced).complete
    assert {path: r["reason"] for path, r in job.records().items() if r["class"] == "skipped"} == {
        "keys": "fenced",
        "link": "link",
        "lost+found": "excluded",
        "pipe": "special file",
    }
    job.copy(fenced)
    assert set(job.stored()) == {"2020/11/a.jpg", "_unsupported/keys2/k"}
    job.waive("link")
    assert job.verify(fenced).complete
    assert not job.verify().complete


def test_what_is_unreadable_is_recorded_and_retried(tmp_path, monkeypatch):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "b.jpg": jpeg(salt=1), "shut/c.jpg": jpeg(salt=2)})
    with monkeypatch.context() as patch:
        fail_to_open(patch, errno.EACCES, "a.jpg", "shut")
        job.classify(limit=1)
        result = job.classify(limit=2)
        assert (result.records, result.counts.unreadable, result.complete) == (3, 2, False)
        job.copy()
        proof = job.verify()
        assert (proof.complete, proof.totals.unreadable, proof.remaining) == (False, 2, None)
    assert job.finish().complete
    assert set(job.records()) == {"a.jpg", "b.jpg", "shut/c.jpg"}


def test_files_in_a_folder_that_cannot_be_listed_are_not_taken_for_gone(tmp_path, monkeypatch):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "shut/c.jpg": jpeg(salt=2)})
    job.classify()
    fail_to_open(monkeypatch, errno.EACCES, "shut")
    assert job.classify().lost == 0
    assert not job.records()["shut/c.jpg"]["gone"]


def test_a_failing_disk_stops_the_work_and_each_resume_gets_further(tmp_path, monkeypatch):
    files = {f"{n}.jpg": jpeg(salt=n) for n in range(8)}
    job = Job.of(tmp_path, files)
    fail_to_open(monkeypatch, errno.EIO, *list(files)[:6])
    assert refusal(job.classify) is ErrorCause.CORRUPTION
    counts = job.classify().counts
    assert (counts.unreadable, counts.reliable) == (6, 2)


@pytest.mark.parametrize("destination", ["drive", "drive/sorted/here", ".", "alias/sorted"])
def test_nested_folders_are_refused_before_anything_is_written(tmp_path, destination):
    job = Job.of(tmp_path, {"a.jpg": jpeg()})
    (tmp_path / "alias").symlink_to(job.source)
    assert refusal(classify, job.source, tmp_path / destination, Steered()) is ErrorCause.BAD_INPUT
    assert os.listdir(job.source) == ["a.jpg"]
    assert not (tmp_path / "_audit").exists()


def test_an_empty_or_missing_source_is_refused(tmp_path):
    job = Job.of(tmp_path, {})
    assert refusal(job.classify) is ErrorCause.BAD_INPUT
    (job.source / "lost+found").mkdir(parents=True)
    (job.source / "DCIM").mkdir()
    assert refusal(job.classify) is ErrorCause.BAD_INPUT
    assert not job.destination.exists()


def test_an_unplugged_drive_marks_nothing_gone(tmp_path):
    job = Job.of(tmp_path, album(6))
    job.classify(limit=3)

    def unplug(progress):
        if progress.phase == "listing" and not (tmp_path / "away").exists():
            job.source.rename(tmp_path / "away")
            job.source.mkdir()

    assert refusal(job.classify, Steered(watch=unplug)) is ErrorCause.SOURCE_GONE
    assert refusal(job.classify) is ErrorCause.SOURCE_GONE
    assert b'"gone": true' not in job.audit("observations.jsonl").read_bytes()


def test_a_second_writer_is_refused(tmp_path):
    job, causes = Job.of(tmp_path, {"a.jpg": jpeg()}), set()

    def intrude(progress):
        if progress.phase == "reading":
            causes.update(refusal(call) for call in (job.classify, job.copy, job.verify))

    job.classify(Steered(watch=intrude))
    assert causes == {ErrorCause.BUSY}


@pytest.mark.parametrize("options", [{"limit": 0}, {"timezone": "Mars"}, {"timezone": "../x"}])
def test_bad_options_are_refused(tmp_path, options):
    assert refusal(Job.of(tmp_path, {"a.jpg": jpeg()}).classify, **options) is ErrorCause.BAD_INPUT


def test_a_run_keeps_its_time_zone(tmp_path):
    job = Job.of(tmp_path, {})
    late_on_30_april_utc = 1_556_665_200
    fill(job.source, {"a.jpg": jpeg(None), "b.jpg": jpeg(None, 1)}, late_on_30_april_utc)
    job.classify(limit=1, timezone="Asia/Tokyo")
    job.classify()
    assert job.records()["b.jpg"]["destination"] == "_uncertain/2019/05/b.jpg"
    assert refusal(job.classify, timezone="UTC") is ErrorCause.BAD_INPUT


def test_a_name_that_is_not_utf8_round_trips(tmp_path):
    name = os.fsdecode(b"caf\xe9/\xff\n.jpg")
    job = Job.of(tmp_path, {name: jpeg(), "z.jpg": jpeg()})
    assert job.finish().complete
    record = job.records()["caf\\xe9/\\xff\n.jpg"]
    assert bytes.fromhex(record["path_bytes"]) == os.fsencode(name)
    assert job.stored() == {"2020/11/__.jpg": jpeg()}
    assert job.classify().read == 0


def test_later_runs_account_for_changed_and_vanished_files(tmp_path):
    job = Job.of(tmp_path, {"edited.jpg": jpeg(salt=1), "stored.jpg": jpeg(salt=2)})
    job.finish()
    fill(job.source, {"edited.jpg": jpeg(salt="retouched"), "brief.jpg": jpeg(salt=3)})
    job.classify()
    (job.source / "brief.jpg").unlink()
    (job.source / "stored.jpg").unlink()
    assert job.classify().lost_files == ("brief.jpg",)
    assert faults(job.finish()) == {("lost", "brief.jpg")}
    job.waive("brief.jpg")
    proof = job.finish()
    assert (proof.complete, proof.copies_checked) == (True, 3)
    assert {path: r["gone"] for path, r in job.records().items()} == {
        "edited.jpg": False,
        "stored.jpg": True,
    }
    assert job.stored()["2020/11/edited.jpg"] == jpeg(salt=1)


def test_no_descriptor_is_left_open(tmp_path):
    job = Job.of(tmp_path, album(6))
    job.finish()
    before = len(os.listdir("/dev/fd"))
    fill(job.source, album(140))
    job.finish()
    refusal(classify, job.source, job.source, Steered())
    assert len(os.listdir("/dev/fd")) <= before
