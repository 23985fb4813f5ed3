import time
from datetime import datetime, timedelta, timezone

import pytest

from fractal_librarian.archive.media import DateSource, EmbeddedDate
from fractal_librarian.archive.media.dates import choose_date

NEW_YORK = timezone(timedelta(hours=-4))
GOOD = "2019:05:01 02:00:00"


def choose(tags, zone=NEW_YORK):
    dates = [EmbeddedDate(tag, raw) for tag, raw in tags.items()]
    return choose_date(dates, zone, now=datetime(2024, 6, 1))


def test_only_the_owners_the_capture_and_a_sidecars_dates_are_reliable():
    assert [source for source in DateSource if source.reliable] == ["owner", "capture", "sidecar"]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ("EXIF:DateTimeOriginal", "XMP:DateTimeOriginal"),
        ("QuickTime:CreationDate", "QuickTime:CreateDate"),
        ("IPTC:DateCreated", "EXIF:CreateDate"),
        ("XMP:CreateDate", "QuickTime:CreateDate"),
        ("PNG:CreationTime", "EXIF:ModifyDate"),
    ],
)
def test_the_better_tag_wins_wherever_it_stands(better, worse):
    assert choose({worse: GOOD, better: GOOD})[0].tag == better


def test_a_blank_date_gives_way_to_the_next():
    taken, notes = choose({"EXIF:DateTimeOriginal": "    :  :  ", "EXIF:CreateDate": GOOD})
    assert (taken.tag, taken.source, notes) == ("EXIF:CreateDate", DateSource.CAPTURE, ())


def test_an_edit_date_alone_is_a_fallback():
    assert choose({"EXIF:ModifyDate": GOOD})[0].source is DateSource.EDIT


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        ("2000:01:01 00:00:00", "never set"),
        ("2000:01:01 00:03:12", "never set"),
        ("2002:12:08 12:00:00", "never set"),
        ("1970:01:01 00:03:12", "never set"),
        ("1904:01:01 01:00:00", "never set"),
        ("1601:01:01 00:00:01", "before photography"),
        ("2024:06:03 00:00:00", "future"),
    ],
)
@pytest.mark.parametrize("tag", ["EXIF:DateTimeOriginal", "QuickTime:CreateDate"])
def test_a_doubtful_clock_is_noted_and_not_used(tag, raw, reason):
    taken, (note,) = choose({tag: raw})
    assert taken is None
    assert raw in note
    assert reason in note


def test_a_new_year_party_is_believed():
    assert choose({"EXIF:DateTimeOriginal": "2019:01:01 00:00:30"})[0].source.reliable


@pytest.mark.parametrize(
    ("tags", "meant"),
    [
        ({"EXIF:DateTimeOriginal": GOOD}, "2019-05-01T02:00:00"),
        (
            {"EXIF:DateTimeOriginal": GOOD, "EXIF:OffsetTimeOriginal": "+09:00"},
            "2019-05-01T02:00:00+09:00",
        ),
        ({"QuickTime:CreationDate": "2019-05-01T02:00:00+0000"}, "2019-05-01T02:00:00+00:00"),
        ({"IPTC:DateCreated": "20190501", "IPTC:TimeCreated": "020000"}, "2019-05-01T02:00:00"),
    ],
)
def test_a_wall_clock_is_never_moved(tags, meant):
    assert choose(tags)[0].when.isoformat() == meant


@pytest.mark.parametrize("tags", [{"QuickTime:CreateDate": GOOD}, {"XMP:CreateDate": GOOD + "Z"}])
def test_a_utc_clock_is_moved_to_the_zone(tags):
    assert choose(tags)[0].when.isoformat() == "2019-04-30T22:00:00-04:00"


def test_no_zone_means_this_machines(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        taken, _ = choose({"QuickTime:CreateDate": GOOD}, zone=None)
    time.tzset()
    assert taken.when.isoformat() == "2019-05-01T11:00:00+09:00"


def test_only_capture_dates_over_a_day_apart_conflict():
    _, notes = choose(
        {
            "EXIF:DateTimeOriginal": GOOD,
            "EXIF:CreateDate": "2019:05:01 11:00:00",
            "XMP:CreateDate": "2021-03-03",
            "EXIF:ModifyDate": "2023:03:03 10:00:00",
        }
    )
    assert notes == ("XMP:CreateDate says 2021-03-03, over a day from EXIF:DateTimeOriginal",)
