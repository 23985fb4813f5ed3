"""A `Confinement` as the launcher receives it, with overlapping paths resolved."""

import json
import os
import signal
import stat
from glob import glob

LIMIT_SIGNALS = {"memory": signal.SIGUSR1, "processes": signal.SIGUSR2}
"""The launcher raises one of these to report an exceeded limit. Otherwise it uses an exit code."""

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    # Not all of /etc: it contains keys and passwords too.
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"),
    *("/etc/localtime", "/etc/os-release", "/etc/mime.types", "/etc/magic", "/etc/fonts"),
    *("/etc/hosts", "/etc/resolv.conf", "/etc/services", "/etc/protocols", "/etc/ssl/certs"),
    *("/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates"),
    *("/etc/ImageMagick-6", "/etc/ImageMagick-7", "/etc/ssl/openssl.cnf"),
    *("/etc/java-*/security", "/etc/java-*/*.properties", "/etc/java-*/*.cfg"),
)


class LaunchPlan:
    def __init__(self, text: str) -> None:
        given = json.loads(text)
        self.mechanism: str = given["mechanism"]
        self.parent: int = given["parent"]
        self.network: bool = given["network"]
        self.whole_machine: bool = given["whole_machine"]
        self.largest_file: int | None = given["largest_file"]
        self.memory: int | None = given["memory"]
        self.processes: int | None = given["processes"]
        self.hidden: list[str] = given["hidden"]
        self.read_only = [p for p in given["read_only"] if not inside(p, self.hidden)]
        self.protected = self.read_only + self.hidden
        writable = ["/"] if self.whole_machine else given["writable"]
        self.writable = [p for p in writable if not inside(p, self.protected)]
        system = (path for pattern in SYSTEM for path in glob(pattern) if os.path.exists(path))
        self.system = [] if self.whole_machine else list(system)
        self.tools = [p for p in given["tools"] if not inside(p, self.hidden)]
        self.links: dict[str, str] = dict(given["links"])
        self.env: dict[str, str] = dict(given["env"])
        self._start: str | None = given["start"]

    def start_folder(self, scratch: str) -> str:
        return (
            os.getcwd() if self.whole_machine else self._start or next(iter(self.writable), scratch)
        )


def inside(path: str, folders: list[str]) -> bool:
    return any(path == f or path.startswith(f.rstrip("/") + "/") for f in folders)


def open_real_path(path: str) -> int:
    """Open `path` with O_PATH. Raise OSError if any part of it has been replaced by a link."""
    current = os.open("/", os.O_PATH)
    for part in filter(None, path.split("/")):
        try:
            current, parent = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=current), current
        except OSError as error:
            raise OSError(f"{path}: {error.strerror}") from error
        os.close(parent)
        if stat.S_ISLNK(os.fstat(current).st_mode):
            raise OSError(f"{path} now leads through a link")
    return current
