from pathlib import Path

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.lease.explanation import changes
from fractal_librarian.lease.file import override
from fractal_librarian.lease.terms import Lease

LEASE = Lease(name="n", goal="g", allow=["a.*", "b"], sources=["/x/s"], budget={"calls": 10})


@pytest.mark.parametrize(
    ("setting", "key", "value"),
    [
        ("goal=[1] a = b, c", "goal", "[1] a = b, c"),
        ("name=2024", "name", "2024"),
        ("budget.calls=5,000", "budget.calls", 5000),
        ("budget.calls += 5", "budget.calls", 15),
        ("budget.calls=", "budget.calls", None),
        ("budget.bytes_written=2 GB", "budget.bytes_written", 2 * 10**9),
        ("stop.corruption=false", "stop.corruption", False),
        ("allow=c.*, d", "allow", ["c.*", "d"]),
        ('allow=["c"]', "allow", ["c"]),
        ("allow+=b,c", "allow", ["a.*", "b", "c"]),
        ("allow-=b", "allow", ["a.*"]),
        ("sources+=Rome, 2019/", "sources", ["/x/s", "/x/Rome, 2019"]),
        ("sources-=s", "sources", []),
        ("sources=", "sources", []),
        ('bind."fs.*".path=read', 'bind."fs.*".path', "read"),
        ('bind."fs.*".mode=["a"]', 'bind."fs.*".mode', ["a"]),
    ],
)
def test_a_setting_changes_one_term(setting, key, value):
    changed = changes(LEASE, override(LEASE, [setting], Path("/x")))
    assert {name: change["to"] for name, change in changed.items()} == {key: value}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("calls", "write KEY=VALUE"),
        ("calls=5", r"belongs under \[budget\]"),
        ("budget.cals=5", "Did you mean calls"),
        ("sorces=", "Did you mean sources"),
        ("sorces+=a", "Did you mean sources"),
        ("nothing.at.all=1", "unknown key nothing"),
        ("goal=", "goal is required"),
        ("goal.x=1", "not a table"),
        ("goal+=more", "needs a list"),
        ("budget.calls-=11", "greater than or equal to 0"),
        ("allow-=z", "does not hold z"),
        ("sources=[1]", "list of strings"),
        ("sources=D:\\Photos", "not a path of this machine"),
        ("bind.fs.*.path=read", "quote the pattern"),
    ],
)
def test_a_wrong_setting_is_explained(setting, message):
    with pytest.raises(InputError, match=message):
        override(LEASE, [setting], Path("/x"))
