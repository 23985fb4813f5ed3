"""Folders to change, and a capability that changes them in any way, as a plugin could."""

import os
import stat

from fractal_librarian.broker.capability import capability
from fractal_librarian.lease.facts import Effect

LONG_AGO = 1_500_000_000_123_456_789


def fill(folder, files):
    """Write files, and give everything an old time. None makes a folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (folder / name).mkdir()
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for number, path in enumerate([folder, *folder.rglob("*")]):
        os.utime(path, ns=(LONG_AGO, LONG_AGO + number), follow_symlinks=False)


def tree(folder, *, folder_times=True):
    """Return each path's mode, time and content, read without the product's help."""
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (above, *(os.path.join(above, name) for name in (*folders, *files))):
            status, content = os.lstat(path), None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            when = status.st_mtime_ns if folder_times or content is not None else None
            found[os.path.relpath(path, folder)] = (status.st_mode, when, content)
    return found


def doer(rig, **terms):
    """Grant a mission. Return its agent, and a function that runs some code as one of its calls."""
    pending = []

    @capability("test.do", effect=Effect.MUTATE)
    def run() -> bool:
        """Run the pending code."""
        pending.pop()()
        return True

    rig.offer(run)
    agent = rig.grant(**terms)

    def do(code):
        pending.append(code)
        reply = agent.invoke("test.do")
        assert reply.status == "ok", reply
        return reply.receipt

    return agent, do
