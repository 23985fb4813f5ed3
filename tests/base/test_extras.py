import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from fractal_librarian.base import extras

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_the_command_puts_the_extras_packages_into_this_python(extra):
    words = shlex.split(extras.install_command(extra))
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    wanted = PROJECT["optional-dependencies"][extra]
    assert set(map(Requirement, words[4:])) == set(map(Requirement, wanted))
