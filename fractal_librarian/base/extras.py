"""How to add an optional part to this very installation."""

import shlex
import sys
from importlib.metadata import requires


def install_command(extra: str) -> str:
    """A shell command that works however the librarian came here, and from any folder.

    It names the extra's own packages: no registry is asked for ours, which may not be the same.
    """
    declared = (line.partition(";") for line in requires("fractal-librarian") or ())
    packages = [package.strip() for package, _, marker in declared if extra in marker]
    # Even uv's environments have pip, since sqlite-utils depends on it.
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
