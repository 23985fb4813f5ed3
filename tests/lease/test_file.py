import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import format_size, parse_duration, parse_size
from fractal_librarian.lease.file import read_lease

BASE = 'name = "n"\ngoal = "g"\nallow = ["files.*"]\n'


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "lease.toml").write_bytes(text.encode(encoding))
    return read_lease(tmp_path / "lease.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lease_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert read(tmp_path, BASE.replace("\n", "\r\n"), encoding) == read(tmp_path, BASE)


def test_roots_become_real_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    (tmp_path / "link").symlink_to(tmp_path / "real")
    lease = read(tmp_path, BASE + 'sources = ["~/a/", "b/../c", "link", "real"]')
    assert lease.sources == tuple(str(tmp_path.resolve() / p) for p in ("me/a", "c", "real"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + 'sorces = ["/a"]', "line 4: unknown key sorces. Did you mean sources?"),
        (BASE + "[budget]\ncals = 5", "line 5: unknown key budget.cals. Did you mean calls?"),
        (BASE + "calls = 5", "line 4: calls belongs under [budget]"),
        (BASE + '[stop]\ndeny = ["x"]', "line 5: deny is inside [stop]"),
        (BASE + 'expires_in = "soon"', "line 4: expires_in: 'soon' is not a duration"),
        (BASE + "[budget]\ncalls = true", "line 5: budget.calls: must be a number"),
        (BASE + 'deny = "a.*, b.*"', "is not one name or pattern"),
        (BASE + '[bind."fs.*"]\npath = "raed"', "line 5: bind.fs.*.path"),
        ('name = "n"\nallow = []', "goal is required"),
        (f"```toml\n{BASE}```", "Remove the ``` lines"),
        (BASE + 'pupil =\u00a0"a"', "invisible character (U+00A0)"),
        (BASE + 'pupil = ""', "line 4: pupil is empty"),
        (BASE + 'destinations = [" "]', "not a path"),
        ("name = n", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError) as raised:
        read(tmp_path, text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("7d", 604_800),
        ("1 Week", 604_800),
        ("1h 30m", 5400),
        ("1.5 hrs", 5400),
        ("PT90M", 5400),
        ("2s", 2),
    ],
)
def test_usual_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["7", "1 month", "5ms", "-1d", "0s", "1,5 d", ""])
def test_doubtful_durations_are_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("2 TB", 2 * 10**12), ("1.5GiB", 3 * 2**29), ("1,500 kb", 1_500_000), ("10", 10)],
)
def test_usual_sizes(text, size):
    assert parse_size(text) == size


def test_a_decimal_comma_is_refused_not_guessed():
    with pytest.raises(ValueError, match="not a size"):
        parse_size("1,5 GB")


@pytest.mark.parametrize(("size", "text"), [(0, "0 bytes"), (1, "1 byte"), (1500, "1.5 kB")])
def test_a_size_is_written_so_that_it_reads_back(size, text):
    assert (format_size(size), parse_size(text)) == (text, size)
