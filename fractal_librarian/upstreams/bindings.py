"""Applies a lease's bindings to an upstream call.

Every string argument must be bound as a path, as free text or to a list of values.
"""

import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context

from fractal_librarian.base.paths import within
from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import PreparedWork
from fractal_librarian.broker.replies import Denied
from fractal_librarian.broker.schemas import SchemaShape
from fractal_librarian.broker.waiting import Outcome, Pending
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import PathAccess, Rule
from fractal_librarian.lease.terms import Access, Binding, Lease
from fractal_librarian.upstreams.arguments import ArgumentValidator
from fractal_librarian.upstreams.client import UpstreamTool

_PATH_WORDS = re.compile(
    r"(path|file|filename|dir|directory|directorie|folder|cwd|root|source|src|destination|dest)s?"
)
_PATH_DESCRIPTION = re.compile(
    r"\b(path (to|of)|(file|absolute|full|directory) path)\b", re.IGNORECASE
)

_being_created: set[str] = set()
_being_created_lock = threading.Lock()


def prepare(
    name: str,
    validator: ArgumentValidator,
    arguments: Json,
    lease: Lease,
    run: Callable[[Json, Call], Outcome],
) -> PreparedWork:
    """Validate and bind the arguments, or raise Invalid.

    `run` receives each path in the resolved form that the lease checked.
    """
    validator.check(arguments)
    bound = bind_arguments(lease, name, validator.shape, arguments, every_string=True)
    context = copy_context()  # carries the federation chain into the job's thread

    def guarded(call: Call) -> Outcome:
        for path in bound.accesses:
            _refuse_indirect_access(call, path)
        with ExitStack() as reserved:
            reserved.enter_context(_reserve_new_paths(call, bound.accesses))
            outcome = context.run(run, bound.arguments, call)
            if isinstance(outcome, Pending):
                release = reserved.pop_all().close
                outcome.ready.add_done_callback(lambda _: release())
            return outcome

    return PreparedWork(guarded, bound.accesses, bound.unbound)


def propose(tool: UpstreamTool) -> dict[str, Binding]:
    """Guess bindings for the operator to review.

    A path is bound as written, which is the strictest choice, unless the tool says that it only
    reads it.
    """

    def access(shape: SchemaShape) -> Access:
        is_upload = any(part.get("format") == "read-path" for part in shape.parts)
        return Access.READ if tool.read_only_hint or is_upload else Access.WRITE

    return {
        # Another librarian's paths are on its machine, and its own lease checks them.
        place: access(shape) if not tool.via and _looks_like_path(place, shape) else "text"
        for place, shape in SchemaShape.of(tool.input_schema).texts().items()
    }


def _refuse_indirect_access(call: Call, path: PathAccess) -> None:
    """Deny a path that contains a private folder, and a write to a hard-linked file.

    Built-in capabilities skip private folders and replace linked files, but a server does neither.
    """
    if any(within(str(private), path.real) for private in call.fenced()):
        message = f"{path.typed} contains a folder that upstream servers may not see."
        raise Denied("denied", message, "Name a folder inside it.", rule=Rule.ROOTS)
    if path.access is Access.WRITE:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path.real)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                message = f"{path.typed} is a hard link, so another file would change with it."
                raise Denied("denied", message, "Choose another name.", rule=Rule.SOURCES)


@contextmanager
def _reserve_new_paths(call: Call, accesses: Sequence[PathAccess]) -> Iterator[None]:
    """Reserve the files that a call will create, so that two calls cannot both create one."""
    new = {
        path.real
        for path in accesses
        if path.access is Access.CREATE and not call.permits(path.real, Access.WRITE)
    }
    with _being_created_lock:
        if taken := next((p for p in new if p in _being_created or os.path.lexists(p)), None):
            message = f"{taken} exists, and files in a destination are never overwritten."
            raise Denied("denied", message, "Choose another name.", rule=Rule.DESTINATIONS)
        _being_created.update(new)
    try:
        yield
    finally:
        with _being_created_lock:
            _being_created.difference_update(new)


def _looks_like_path(place: str, shape: SchemaShape) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", place.rpartition(".")[2])
    return bool(words and _PATH_WORDS.fullmatch(words[-1].lower())) or any(
        str(part.get("format")).endswith("path")
        or _PATH_DESCRIPTION.search(str(part.get("description")))
        for part in shape.parts
    )
