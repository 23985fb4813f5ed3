import pytest

from fractal_librarian.lease.explanation import Installation, warnings
from fractal_librarian.lease.terms import Lease

INSTALLATION = Installation(
    ["files.read", "archive.verify", "shell.run"], "/home/me", ("/opt/app/lib",), "/etc/l/a.toml"
)
SOUND = {"name": "n", "goal": "g", "allow": ["files.*"], "destinations": ["/home/me/Archive"]}


def test_a_narrow_lease_has_no_warning():
    assert warnings(Lease(**SOUND), INSTALLATION) == []


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"allow": ["*"]}, "every capability"),
        ({"allow": []}, "no work"),
        ({"sources": ["/"]}, "every file"),
        ({"sources": ["/home"]}, "whole home"),
        ({"workspaces": ["/opt"]}, "own code"),
        ({"workspaces": ["/opt/app/lib/x"]}, "own code"),
        ({"workspaces": ["/etc/l"]}, "this lease's file"),
        ({"workspaces": ["/home/me/Archive/w"]}, "only takes new files"),
        ({"deny": ["shel.run"]}, "Did you mean shell.run?"),
        ({"allow": ["files"]}, "Did you mean files.*?"),
        ({"deny": ["files.*"]}, "overrides all of it"),
        ({"bind": {"files.*": {"path": "write"}}}, 'bind it as "create"'),
        ({"bind": {"file.read": {"path": ["/a"]}}}, "Did you mean files.read?"),
        ({"budget": {"calls": 0}}, "first call"),
        ({"shell": {"unconfined": True}}, "all that your account can"),
        ({"shell": {"network": True}}, "send what they read"),
        ({"bind": {"fs.*": {"*": "text"}}}, "unchecked"),
        ({"stop": {"corruption": False}}, "stop.corruption is off"),
    ],
)
def test_each_risk_gets_one_warning(terms, said):
    (warning,) = warnings(Lease(**SOUND | terms), INSTALLATION)
    assert said in warning
