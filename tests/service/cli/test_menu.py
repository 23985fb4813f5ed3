import subprocess
import sys

import pytest

from fractal_librarian.service.cli.menu import COMMANDS


def test_help_fits_one_screen_names_every_command_and_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "fractal_librarian", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = ran.stdout.splitlines()
    assert len(lines) <= 23
    assert max(map(len, lines)) <= 80
    assert {*COMMANDS, "hook"} <= set(ran.stdout.replace(",", " ").split())
    assert "cyclopts" not in ran.stderr
    assert "pydantic" not in ran.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_of_its_own(librarian, name):
    ran = librarian(name, "--help")
    assert ran.status == 0
    assert f"librarian {name}" in ran.out
