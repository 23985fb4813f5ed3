from hypothesis import given, settings
from hypothesis import strategies as st

from fractal_librarian.base.text import counted, gist, truncate


def test_only_text_that_was_cut_is_marked():
    assert [truncate("abc", 3), truncate("abcd", 3)] == ["abc", "abc…"]


@settings(derandomize=True)
@given(st.text("ab \n"), st.integers(1, 6))
def test_a_gist_is_the_start_of_the_whole_text_on_one_line(text, most):
    assert gist(text, most) == truncate(" ".join(text.split()), most)


def test_only_one_is_singular():
    assert [counted(n, "call") for n in (0, 1, 1200)] == ["0 calls", "1 call", "1,200 calls"]
