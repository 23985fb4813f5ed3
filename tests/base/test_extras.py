import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from fractal_librarian.base import extras

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_the_command_puts_the_extras_packages_into_this_python(extra):
    words = shlex.split(extras.install_command(extra))
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    wanted = [line.partition(";")[0] for line in PROJECT["optional-dependencies"][extra]]
    assert set(map(Requirement, words[4:])) == set(map(Requirement, wanted))


@pytest.mark.parametrize(
    ("system", "machine", "release", "has_wheel"),
    [
        ("linux", "x86_64", "6.1.0-22.el9.x86_64", True),
        ("darwin", "arm64", "23.6.0", True),
        ("darwin", "arm64", "22.6.0", False),
        ("darwin", "x86_64", "24.1.0", False),
    ],
)
def test_onnxruntime_is_asked_for_only_where_it_has_a_wheel(system, machine, release, has_wheel):
    computer = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    locked = (ROOT / "requirements.lock").read_text().splitlines()
    for lines in (PROJECT["optional-dependencies"]["semantic"], locked):
        (wanted,) = (Requirement(line) for line in lines if line.startswith("onnxruntime"))
        assert wanted.marker.evaluate(computer) is has_wheel
