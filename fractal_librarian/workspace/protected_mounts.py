"""Apply a lease's `hidden` and `read_only` patterns to one run of a program.

The sandbox protects paths that exist, not patterns. So the matching paths are found before the
program starts. Afterwards, anything that it put at a read-only name is renamed.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fractal_librarian.base.paths import real_path, within
from fractal_librarian.lease.paths import EntryPath
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import Protection
from fractal_librarian.lease.terms import Lease
from fractal_librarian.sandbox import Confinement, ConfinementError, Mechanism, probe

MAX_PROTECTED = 500
"""Each protected path costs a mount."""


class ProtectedMounts:
    def __init__(self, lease: Lease, checkpoint: Callable[[], None]) -> None:
        self._lease = lease
        files = ProtectedFiles(lease, checkpoint)
        self._before = files.under(lease.roots)
        self._unlisted = files.unlisted if lease.hidden else set()
        self._links = {path: os.readlink(path) for path in self._before if os.path.islink(path)}

    def added_to(self, confinement: Confinement) -> Confinement:
        """Return the confinement with the protected paths. Raise if they cannot be enforced."""
        # A link cannot be mounted over, so its target is protected instead.
        targets = [(real_path(path), protection) for path, protection in self._before.items()]
        hidden = {path for path, protection in targets if protection is Protection.HIDDEN}
        hidden = {path for path in hidden | self._unlisted if _inside(path, self._lease.roots)}
        read_only = {path for path, _ in targets if self._is_writable(path)} - hidden
        paths = sorted(filter(os.path.exists, hidden | read_only))
        if paths and probe().mechanism is Mechanism.LANDLOCK:
            raise ConfinementError(
                "Landlock cannot enforce the lease's hidden and read_only patterns inside a folder "
                "that a program uses. The operator must install bubblewrap, or remove them."
            )
        if len(paths) > MAX_PROTECTED:
            raise ConfinementError(
                f"The lease's hidden and read_only patterns match {len(paths):,} paths, and the "
                f"sandbox can protect {MAX_PROTECTED}. The operator must name whole folders."
            )
        return replace(
            confinement,
            hidden=(*confinement.hidden, *(path for path in paths if path in hidden)),
            read_only=(*confinement.read_only, *(path for path in paths if path in read_only)),
        )

    def revert_changes(self) -> list[str]:
        """Rename what appeared at a read-only name, restore protected links, and list both.

        A new hidden file stays, because it may be the owner's and a rename would expose it.
        """
        lease = self._lease
        after = ProtectedFiles(lease).named_in(lease.workspaces) if lease.read_only else {}
        made = {p for p, kind in after.items() if kind is Protection.READ_ONLY} - set(self._before)
        replaced = {path for path, target in self._links.items() if _target(path) != target}
        changed = sorted(filter(self._is_writable, made | replaced))
        for path in changed:
            root = Path(max((w for w in lease.workspaces if within(path, w)), key=len))
            entry = EntryPath(Path(path), root)
            if path in made or self._before[path] is Protection.READ_ONLY:
                with suppress(FileNotFoundError):
                    entry.set_aside(f"not-allowed-{secrets.token_hex(4)}")
            if path in replaced:
                with suppress(FileExistsError, NotADirectoryError):
                    entry.create_link(self._links[path])
        return changed

    def _is_writable(self, path: str) -> bool:
        lease = self._lease
        fixed = (*lease.sources, *lease.destinations)
        return _inside(path, lease.workspaces) and not _inside(path, fixed)


def _inside(path: str, folders: tuple[str, ...]) -> bool:
    return any(within(path, folder) for folder in folders)


def _target(link: str) -> str | None:
    return os.readlink(link) if os.path.islink(link) else None
