import html
import os
import re
import shlex

import pytest

from fractal_librarian.archive.check.verifier import verify
from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.report.page import write_report
from fractal_librarian.archive.scan.classifier import classify
from fractal_librarian.archive.store.copier import copy
from tests.archive.drives import Job, Steered, fill, jpeg


@pytest.fixture
def planned(tmp_path):
    files = {
        "a.jpg": jpeg(),
        "again/a.jpg": jpeg(),
        "other/a.jpg": jpeg(salt=1),
        "<script>x.jpg": jpeg(None),
        os.fsdecode(b"caf\xe9.txt"): b"words",
    }
    source = fill(tmp_path / "source", files)
    (source / "link").symlink_to("a.jpg")
    classify(source, tmp_path / "out", Steered())
    return tmp_path / "out"


def test_both_tables_add_up_to_all_files(planned):
    page = write_report(planned, Steered()).read_text()
    tables = re.findall(r"<section>(.*?)</section>", page, re.S)
    figures = [[int(n) for n in re.findall(r'class="n">(\d+)', table)] for table in tables]
    assert figures == [[3, 1, 1, 0, 1, 6], [3, 1, 1, 1, 6]]
    assert "Still to be copied: 4." in page


def test_the_page_explains_shows_and_needs_nothing_else(planned):
    copy(planned, Steered())
    page = write_report(planned, Steered()).read_text()
    assert "own time was used" in page
    assert page.count("data:image/jpeg") == 3
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert verify(planned, Steered()).complete


def test_each_uncertain_group_has_a_command_that_dates_only_its_own_files(tmp_path, librarian):
    names = ["box/it's 1.jpg", "box/2.jpg", "tin/3.jpg", "IMG-20180405-WA0001.jpg"]
    job = Job.of(tmp_path, {name: jpeg(None, name) for name in names})
    job.import_()
    page = write_report(job.destination, Steered()).read_text()
    assert page.count("data:image/jpeg") == 4
    for year, command in enumerate(re.findall(r"<pre[^>]*>(.*?)</pre>", page), 1991):
        librarian(*shlex.split(html.unescape(command).replace("YYYY-MM", str(year)))[1:])
    assert set(job.stored()) == {"1991/it's 1.jpg", "1991/2.jpg", f"1992/{names[3]}", "1993/3.jpg"}
    assert "<pre" not in write_report(job.destination, Steered()).read_text()


def test_it_overwrites_no_file_and_writes_in_no_source(planned, tmp_path):
    (kept := tmp_path / "kept.html").write_text("mine")
    for output in (kept, tmp_path / "source" / "report.html"):
        with pytest.raises(ArchiveError):
            write_report(planned, Steered(), output)
    assert kept.read_text() == "mine"


def test_the_page_gives_the_last_checks_totals_until_something_changes(tmp_path):
    job = Job.of(tmp_path, {"a.jpg": jpeg(), "twin.jpg": jpeg(), "b.jpg": jpeg(salt=1)})
    totals = job.finish().totals
    page = write_report(job.destination, Steered())
    assert " ".join(totals.sentences()) in page.read_text()
    assert "Safe to wipe" in page.read_text()
    assert page.stat().st_mode & 0o077 == 0

    fill(job.source, {"b.jpg": jpeg(salt="edited"), "brief.jpg": jpeg(salt=2)})
    job.classify()
    (job.source / "brief.jpg").unlink()
    job.classify()
    text = write_report(job.destination, Steered()).read_text()
    assert "Safe to wipe" not in text
    assert "Still to be copied: 1." in text
    assert f"<td>{job.source}/brief.jpg" in text
