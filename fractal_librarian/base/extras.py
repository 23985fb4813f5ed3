"""The command that installs an optional extra into this environment."""

import shlex
import sys


def install_command(extra: str) -> str:
    """Return a shell command that works from any folder, however the librarian was installed.

    It lists the extra's packages, not ours: a registry's package of our name may be different.
    """
    from importlib.metadata import requires  # slow to import

    declared = (line.partition(";") for line in requires("fractal-librarian") or ())
    packages = [package.strip() for package, _, marker in declared if extra in marker]
    # Even uv's environments have pip, since sqlite-utils depends on it.
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
