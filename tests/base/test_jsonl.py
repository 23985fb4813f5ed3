import pytest

from fractal_librarian.base import jsonl


@pytest.mark.parametrize("kept", [b"", b"1\n", b"1\n" * 70_000], ids=["none", "one", "many"])
@pytest.mark.parametrize("torn", [b"", b'{"a', b"x" * (2 << 20)], ids=["none", "short", "long"])
def test_an_incomplete_last_line_is_ignored_and_then_removed(tmp_path, kept, torn):
    (path := tmp_path / "log.jsonl").write_bytes(kept + torn)
    with path.open("rb") as file:
        assert list(jsonl.complete_lines(file)) == list(enumerate(kept.splitlines(True), 1))
    with path.open("a+b") as file:
        jsonl.append(file.fileno(), b"2\n")
    assert path.read_bytes() == kept + b"2\n"
