"""A short run of the fuzzer, the faults that longer runs found, and the limits on files."""

import json
import resource
import subprocess
import sys
from itertools import islice

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import parse_toml, validate
from fractal_librarian.evals.trace.classify.shell import parse
from fractal_librarian.evals.trace.formats import parse_all
from fractal_librarian.lab.scenarios import scenario
from fractal_librarian.service.settings import Settings
from tests.stress import samples
from tests.stress.fuzz import attempt, trials
from tests.stress.parsers import PARSERS, Parser

PATIENCE = 10
"""Seconds of processor time. The long inputs below once took quadratic time."""
HUGE = b"9" * 5000
_DEEP_FOLDER = {"cwd": "/w" * 400_000, "tool_name": "Read", "tool_input": {"file_path": "a"}}
FOUND = {
    "a huge number in TOML": ("leases", b"name = " + HUGE),
    "a huge number in JSON": ("configuration", b'{"servers": %b}' % HUGE),
    "a null in a path": ("configuration", b'{"servers": {"a": {"command": "~\\u0000"}}}'),
    "comments that never close": ("configuration", b"/* " * 300_000),
    "a text that never closes": ("configuration", b'"' + b'\\"' * 400_000),
    "a name of digits": ("dates", b"IMG_20120910_" + b"9" * 100_000),
    "a deep working folder": ("hook", samples.lines(_DEEP_FOLDER)),
    "a run of syntax errors": ("shell", b"c" + b"<" * 400_000),
    "a run of nulls": ("shell", b"xargs c-X" + bytes(100_000) + b" POST"),
    "a run of redirects": ("shell", b"a" + b">b" * 60_000),
    "a long broken pipeline": ("shell", b"a|" * 6000),
}


@pytest.mark.parametrize("name", PARSERS)
def test_spoilt_input_is_read_or_refused(name):
    for sample in PARSERS[name].samples:
        PARSERS[name].read(sample)
    assert [fault.place for fault in islice(trials(name, 0, PATIENCE), 100) if fault] == []


@pytest.mark.parametrize("case", FOUND)
def test_what_once_broke_a_parser_is_read_or_refused(case):
    name, data = FOUND[case]
    fault = attempt(PARSERS[name], data, PATIENCE)
    assert fault is None, fault.place


def test_the_fuzzer_notices_a_crash_and_a_hang():
    assert "JSONDecodeError" in attempt(Parser(json.loads, ()), b"{", PATIENCE).place
    endless = Parser(lambda _: any(False for _ in iter(int, 1)), ())
    assert "TooSlow" in attempt(endless, b"", 0.01).place


def test_a_very_long_pipeline_keeps_every_command():
    commands = parse("cat | " * 1500 + "tee a.txt")
    assert [simple.words for simple in commands] == [("cat",)] * 1500 + [("tee", "a.txt")]


@pytest.mark.parametrize("form", ["{}a = 1", "[{}a]", "b = {{ {}a = 1 }}"])
@pytest.mark.parametrize("part", ["a.", '"a" . ', "'a'."])
def test_a_key_of_very_many_parts_is_refused(form, part):
    assert parse_toml(form.format(part * 10), "a lease")
    with pytest.raises(InputError, match="over 50 parts"):
        parse_toml(form.format(part * 2000), "a lease")


def test_a_turn_of_an_unknown_role_is_not_dropped_in_silence():
    turns = [{"role": " User ", "content": "Go."}, {"role": "narrator", "content": "Later."}]
    (read,) = parse_all(json.dumps(turns), "a chat")
    assert [turn.text for turn in read.events] == ["Go."]
    assert "unknown role 'narrator'" in read.warnings[0]


def test_an_address_with_a_bad_port_is_refused_when_the_settings_are_read():
    with pytest.raises(InputError, match=r"webhook\.url: Port"):
        validate(Settings, {"webhook": {"url": "http://localhost:80a/"}}, "settings.toml")


@pytest.mark.parametrize(
    ("more", "limit"),
    [
        ('[[checks]]\nexpect = "a"\ncompleted = true\n' * 51, "at most 50"),
        ('[[opening]]\ninvoke = "mission.status"\n' * 21, "at most 20"),
        ('[[files]]\npath = "more/{n}.txt"\ncount = 1000000000\n', "500"),
        (f'[[files]]\npath = "long.txt"\ntext = "{"a" * 20_001}"\n', "20000"),
    ],
    ids=["checks", "opening calls", "files", "text"],
)
def test_a_scenario_past_a_limit_is_refused(more, limit):
    with pytest.raises(InputError, match=limit):
        scenario.parse(PARSERS["scenarios"].samples[0].decode() + more, "a scenario")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory")
@pytest.mark.parametrize("command", ["lease check", "trace first-mutate"])
def test_a_huge_file_is_refused_under_a_cap_on_memory(rig, command):
    with (huge := rig.outside / "huge").open("wb") as file:
        file.truncate(8 << 30)
    ran = rig.spawn(
        *command.split(),
        huge,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20)),
    )
    assert "is over" in ran.communicate()[1]
    assert ran.returncode == 2
