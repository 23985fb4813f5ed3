"""Puts an upstream tool's strings before the lease: each is a path, text or a listed value."""

import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context

from fractal_librarian.broker.bound_arguments import bind_arguments
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Prepared
from fractal_librarian.broker.replies import Denied, Ending
from fractal_librarian.broker.schemas import Shape
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import Claim, Rule, within
from fractal_librarian.lease.terms import Access, Binding, Lease
from fractal_librarian.upstreams.arguments import Checker
from fractal_librarian.upstreams.link import Tool

_PATH_WORDS = re.compile(
    r"(path|file|filename|dir|directory|directorie|folder|cwd|root|source|src|destination|dest)s?"
)
_PATH_PROSE = re.compile(r"\b(path (to|of)|(file|absolute|full|directory) path)\b", re.IGNORECASE)

_being_made: set[str] = set()
_being_made_lock = threading.Lock()


def prepare(
    name: str, checker: Checker, arguments: Json, lease: Lease, run: Callable[[Json, Call], Ending]
) -> Prepared:
    """`run` gets the arguments with each path exactly as it was judged. Raises Invalid."""
    checker.check(arguments)
    bound = bind_arguments(lease, name, checker.shape, arguments, every_string=True)
    context = copy_context()  # a job's thread must still know which librarians the call came by

    def guarded(call: Call) -> Ending:
        for judged in bound.claims:
            _refuse_side_doors(call, judged)
        with _making(call, bound.claims):
            return context.run(run, bound.arguments, call)

    return Prepared(guarded, bound.claims, bound.unbound)


def propose(tool: Tool) -> dict[str, Binding]:
    """A guess for the operator to read. In doubt a path is written, the strictest meaning."""
    access = Access.READ if tool.read_only_hint else Access.WRITE
    return {
        # Another librarian's paths are on its machine, where its own lease judges them.
        place: access if not tool.via and _looks_like_path(place, shape) else "text"
        for place, shape in Shape.of(tool.input_schema).texts().items()
    }


def _refuse_side_doors(call: Call, judged: Claim) -> None:
    """A built-in passes by our state and replaces a linked file. A server does neither."""
    if any(within(str(private), judged.real) for private in call.fenced()):
        message = f"{judged.typed} holds a folder that no upstream server may see."
        raise Denied("denied", message, "Name a folder inside it.", rule=Rule.ROOTS)
    if judged.access is Access.WRITE:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(judged.real)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                message = f"{judged.typed} is a hard link, so another file would change with it."
                raise Denied("denied", message, "Choose another name.", rule=Rule.SOURCES)


@contextmanager
def _making(call: Call, claims: Sequence[Claim]) -> Iterator[None]:
    """Of two calls that create one file at once, the second would overwrite the first's."""
    new = {
        judged.real
        for judged in claims
        if judged.access is Access.CREATE and not call.permits(judged.real, Access.WRITE)
    }
    with _being_made_lock:
        if taken := next((p for p in new if p in _being_made or os.path.lexists(p)), None):
            message = f"{taken} is taken, and no file in a destination is overwritten."
            raise Denied("denied", message, "Choose another name.", rule=Rule.DESTINATIONS)
        _being_made.update(new)
    try:
        yield
    finally:
        with _being_made_lock:
            _being_made.difference_update(new)


def _looks_like_path(place: str, shape: Shape) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", place.rpartition(".")[2])
    return bool(words and _PATH_WORDS.fullmatch(words[-1].lower())) or any(
        str(part.get("format")).endswith("path") or _PATH_PROSE.search(str(part.get("description")))
        for part in shape.parts
    )
