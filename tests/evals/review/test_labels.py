from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.review import labels

DAY = date(2026, 3, 27)


def test_the_letter_changes_with_the_number_of_digits():
    counted = [labels.sortable_number(n) for n in (1, 9, 10, 99, 100, 1000)]
    assert counted == ["a1", "a9", "b10", "b99", "c100", "d1000"]
    with pytest.raises(ValueError, match="starts at 1"):
        labels.sortable_number(0)


def test_a_label_names_review_round_verb_and_entry():
    review = labels.review_id(1, DAY)
    assert labels.label(review, 1, "HEAT", 1) == "forge_sa1_2026m03d27_ra1_heat_ea1"


@pytest.mark.parametrize(
    "name",
    [
        lambda n: labels.label(labels.review_id(n, DAY), 1, "heat", 1),
        lambda n: labels.label("sa1_2026m03d27", n, "heat", 1),
        lambda n: labels.label("sa1_2026m03d27", 1, "heat", n),
    ],
    ids=["reviews", "rounds", "entries"],
)
def test_1200_labels_sort_in_order(name):
    made = [name(n) for n in range(1, 1201)]
    assert sorted(set(made)) == made


@pytest.mark.parametrize(
    ("name", "release", "patch", "expected"),
    [
        ("Coach", 0, 0, "iv_Coach_OOv1r0p0_2026m03d27"),
        ("Zoë O'Neil", 2, None, "iv_ZoeONeil_OOv1r2_2026m03d27"),
        ("small_model:3b", None, None, "iv_smallmodel3b_OOv1_2026m03d27"),
        ("李", None, 3, "iv_u674e_OOv1r0p3_2026m03d27"),
    ],
)
def test_a_vvn_is_spelt_in_one_way(name, release, patch, expected):
    assert labels.vvn("iv", name, "OO", 1, release, patch, DAY) == expected


@given(st.text(), st.dates())
def test_any_name_gives_a_vvn_that_reads_back(name, day):
    read = labels.parse_vvn(labels.vvn("dv", name, "QQ", 12, 0, None, day))
    assert read == labels.Vvn("dv", read.name, "QQ", 12, 0, None, day)


@pytest.mark.parametrize(
    "text",
    ["", "iv_Coach_ZZv1_2026m03d27", "iv_Coach_OOv1p1_2026m03d27", "iv_Coach_OOv1_2026m02d30"],
)
def test_a_malformed_vvn_is_refused(text):
    with pytest.raises(InputError):
        labels.parse_vvn(text)
