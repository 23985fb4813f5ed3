"""The command that starts a stdio server, confined where the kernel allows.

The open MCP connections: shared, bounded in number, and ended when idle.

The link to an MCP server, over stdio or HTTP.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from anyio.from_thread import start_blocking_portal
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Ending, Failed
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.sandbox import Confinement, Mechanism, probe, wrap
from fractal_librarian.upstreams.configuration import Kind, Server
from fractal_librarian.upstreams.link import Tool, UpstreamError
from fractal_librarian.upstreams.mcp_session import Connection, ending_of, tools_of, upstream_error


def command_of(server: Server, sources: tuple[str, ...], home: Path, file: Path) -> list[str]:
    """Equal for missions with the same sources, which therefore share a process."""
    if server.kind is not Kind.STDIO:
        return []
    if not os.path.isdir(server.cwd):
        raise UpstreamError(f'Its folder {server.cwd} does not exist. Mend "cwd"')
    program = os.path.join(server.cwd, server.command) if "/" in server.command else server.command
    if not shutil.which(program, path=server.env.get("PATH")):
        raise UpstreamError(
            f"There is no program {server.command!r}. Install it, or give its whole path as "
            '"command" and the words after it as "args"'
        )
    argv = [program, *server.args]
    if probe().mechanism is Mechanism.NONE:
        return argv
    # A server that could change our configuration or code would be unconfined at the next start.
    ours = {os.path.realpath(p) for p in (file, Path(__file__).parents[1], sys.prefix)}
    confinement = Confinement(
        read_only=tuple(sorted({*sources, *filter(os.path.exists, ours)})),
        hidden=(os.path.realpath(home),),
        network=True,
        whole_machine=True,
    )
    return wrap(confinement, argv)


POLL_SECONDS = 0.02


@dataclass(eq=False)
class _Seat:
    connection: Connection
    argv: list[str]
    life: Future[None]
    users: int = 0
    retired: bool = False
    used_at: float = field(default_factory=time.monotonic)
    vacated: threading.Event = field(default_factory=threading.Event)


class Pool:
    def __init__(self, most: int, idle_seconds: float) -> None:
        self._most = most
        self._idle_seconds = idle_seconds
        self._seats: list[_Seat] = []
        self._lock = threading.Lock()
        self._closed = False
        self._loop = start_blocking_portal()
        self.portal = self._loop.__enter__()

    @contextmanager
    def using(
        self, server: Server, argv: list[str], waiting: Callable[[], None], *, once: bool = False
    ) -> Iterator[Connection]:
        """Those who give the same command share a connection. `waiting` raises to give up.

        After an error nobody knows what the server is still doing, so it is ended.
        """
        while not (seat := self._take(server, argv)):
            waiting()
            time.sleep(POLL_SECONDS)
        sound = False
        try:
            yield seat.connection
            sound = True
        finally:
            with self._lock:
                seat.users -= 1
                seat.used_at = time.monotonic()
                seat.retired |= once or not sound
            self.sweep()

    def retire(self, server: Server) -> None:
        with self._lock:
            for seat in self._seats:
                seat.retired |= seat.connection.server is server
        self.sweep()

    def sweep(self) -> None:
        """End the connections that are idle, dead or retired."""
        with self._lock:
            self._seats = [seat for seat in self._seats if not seat.vacated.is_set()]
            for seat in self._seats:
                idle = time.monotonic() - seat.used_at > self._idle_seconds
                if not seat.users and (idle or seat.retired or seat.connection.over):
                    seat.retired = True
                    seat.life.cancel()

    def close(self) -> None:
        """Returns when every child has ended."""
        with self._lock:
            self._closed = True
            self._seats = []
        self.portal.call(self.portal.stop, True)
        self._loop.__exit__(None, None, None)

    def _take(self, server: Server, argv: list[str]) -> _Seat | None:
        self.sweep()
        with self._lock:
            if self._closed:
                raise UpstreamError("The librarian is shutting down")
            usable = [s for s in self._seats if not (s.retired or s.connection.over)]
            seat = next(
                (s for s in usable if s.connection.server is server and s.argv == argv), None
            )
            if seat is None and len(self._seats) >= self._most:
                leaving = any(s.retired and not s.users for s in self._seats)
                if not leaving and (free := [s for s in usable if not s.users]):
                    min(free, key=lambda s: s.used_at).retired = True
                return None
            seat = seat or self._open(server, argv)
            seat.users += 1
            return seat

    def _open(self, server: Server, argv: list[str]) -> _Seat:
        connection, vacated = Connection(server, argv), threading.Event()

        async def live() -> None:
            try:
                await connection.live()
            finally:
                vacated.set()

        seat = _Seat(connection, argv, self.portal.start_task_soon(live), vacated=vacated)
        self._seats.append(seat)
        return seat


Result = TypeVar("Result")

FRESH_SECONDS = 60
"""An older listing is asked for again before a call, since not every server tells of changes."""

_UNSURE = "It may have run. Check what it did before you invoke it again."


class _Unauthorized(UpstreamError):
    pass


class _SessionLost(UpstreamError):
    """The server turned the request away unread."""


class _Answered(UpstreamError):
    """The server is well, and answered with an error."""


@dataclass(frozen=True)
class McpLink:
    server: Server
    pool: Pool
    secrets: Secrets
    command: Callable[[tuple[str, ...]], list[str]]
    """Gives the command under which these sources are read-only."""
    on_listing: Callable[[list[Tool]], None]
    require_accepted: Callable[[Tool], None]
    start_seconds: float
    call_seconds: float

    def tools(self) -> list[Tool]:
        waiting = _limit(self.start_seconds, "start_timeout")
        with self.pool.using(self.server, self.command(()), waiting, once=True) as connection:
            return self._list(connection, waiting)

    def call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        try:
            try:
                return self._call(tool, arguments, call)
            except _SessionLost:
                return self._call(tool, arguments, call)
        except _Unauthorized as error:
            message = f"{self.server.name}: {error}."
            raise call.halt(StopKind.AUTHENTICATION, self.server.name, message) from None

    def close(self) -> None:
        self.pool.retire(self.server)

    def _call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        starting = _limit(self.start_seconds, "start_timeout", call)
        with self.pool.using(self.server, self.command(call.lease.sources), starting) as connection:
            self._refresh(connection, starting)
            try:
                self.require_accepted(tool)
            except Failed as held:
                return held
            return self._send(connection, tool, arguments, call)

    def _refresh(self, connection: Connection, waiting: Callable[[], None]) -> None:
        while not connection.listing.acquire(timeout=POLL_SECONDS):
            waiting()
        try:
            at = connection.listed_at
            if at is None or time.monotonic() - at > FRESH_SECONDS:
                self.on_listing(self._list(connection, waiting))
        except BaseException:
            connection.listed_at = None
            raise
        finally:
            connection.listing.release()

    def _list(self, connection: Connection, waiting: Callable[[], None]) -> list[Tool]:
        while not connection.client.done():
            waiting()
            if connection.cause or (connection.over and not wait([connection.client], 0.2).done):
                raise self._explain(connection, connection.cause)
            wait([connection.client], POLL_SECONDS)
        listing = self.pool.portal.start_task_soon(connection.list_tools)
        return tools_of(self._await(connection, listing, waiting))

    def _send(self, connection: Connection, tool: Tool, arguments: Json, call: Call) -> Ending:
        session = connection.client.result().session
        answer = self.pool.portal.start_task_soon(partial(session.call_tool, tool.name, arguments))
        waiting = _limit(self.call_seconds, "call_timeout", call)
        try:
            return ending_of(self._await(connection, answer, waiting), self.secrets)
        except _Answered as error:
            return upstream_error(str(error), self.secrets)
        except (_Unauthorized, _SessionLost):
            raise
        except UpstreamError as error:
            raise Failed("no_answer", f"{self.server.name}: {error}.", _UNSURE) from None

    def _await(
        self, connection: Connection, future: Future[Result], waiting: Callable[[], None]
    ) -> Result:
        try:
            while not wait([future], POLL_SECONDS).done:
                waiting()
                if future.cancelled() or (connection.over and not wait([future], 0.2).done):
                    raise self._explain(connection, connection.cause)
        finally:
            future.cancel()
        try:
            return future.result()
        except Exception as error:
            raise self._explain(connection, error) from None

    def _explain(self, connection: Connection, error: BaseException | None) -> UpstreamError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        clean = self.secrets.remove_from
        if connection.refusal == 401:
            return _Unauthorized('It refused our credentials (401). Mend its "headers"')
        if isinstance(error, SessionNotFoundError):
            return _SessionLost("It has lost our session")
        status = f" (HTTP {connection.refusal})" if connection.refusal else ""
        if error is None or isinstance(error, ConnectionClosedError):
            said = clean(connection.stderr.decode(errors="replace")).strip()[-400:]
            return UpstreamError(f"It ended, saying: {said}" if said else f"It ended{status}")
        if isinstance(error, MCPError):
            return _Answered(clean(error.message) + status)
        # The text of an HTTP error quotes the address, whose very path may be a secret.
        reason = status or f" ({clean(str(error) or type(error).__name__)[:400]})"
        return UpstreamError(f"It cannot be used{reason}. Check its entry, and that it runs")


def _limit(seconds: float, setting: str, call: Call | None = None) -> Callable[[], None]:
    """What to call while waiting. It raises at a cancel, a stop, or the end of the time."""
    deadline = time.monotonic() + seconds

    def waiting() -> None:
        if call:
            call.checkpoint()
        if time.monotonic() > deadline:
            raise UpstreamError(f"It did not answer within {seconds:g} s, the {setting}")

    return waiting
