"""`librarian upstreams`: check other servers, and accept their tools."""

from pathlib import Path

from cyclopts import App

from fractal_librarian.base.text import nearest
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.service import upstreams
from fractal_librarian.service.cli.output import (
    AsJson,
    CommandError,
    Exit,
    print_json,
    print_table,
    say,
    say_document,
)
from fractal_librarian.service.settings import home
from fractal_librarian.service.wiring import open_journal
from fractal_librarian.upstreams.configuration import (
    ServerKind,
    describe_ignored,
    mark_trusted,
    read_configuration,
)
from fractal_librarian.upstreams.health import ServerHealth, health_of, proposed_bindings
from fractal_librarian.upstreams.listings import ListingCache

app = App("upstreams", help="See and accept the tools of other servers.")


@app.default
def show(*, mcp_config: Path | None = None, cached: bool = False, as_json: AsJson = False) -> Exit:
    """Ask each server for its tools, and show its health and the tools held for review.

    Args:
        mcp_config: A file of mcpServers. Default: the one last served.
        cached: Show the cached tool lists without starting any server.
    """
    file = _file(mcp_config)
    found = (upstreams.cached if cached else upstreams.checked)(open_journal(), file)
    servers = [health_of(upstream, ListingCache(home()), checked=not cached) for upstream in found]
    ok = not any(server.fault for server in servers)
    ignored = read_configuration(file).ignored
    if as_json:
        listed = [server.model_dump(mode="json") for server in servers]
        about = {"file": str(file), "confinement": probe().mechanism, "ignored_keys": ignored}
        print_json({"ok": ok, **about, "servers": listed})
    else:
        say(f"From {file}:")
        if ignored:
            say(describe_ignored(ignored))
        _show(servers)
    return Exit.DONE if ok else Exit.FAILED


@app.command
def accept(*names: str, mcp_config: Path | None = None, as_json: AsJson = False) -> None:
    """Accept held tools as they were last listed.

    Args:
        names: Servers, tools or patterns. Default: all held tools.
        mcp_config: A file of mcpServers. Default: the one last served.
    """
    accepted = upstreams.accept(open_journal(), _file(mcp_config), names)
    if as_json:
        print_json({"accepted": accepted})
    else:
        say(f"Accepted {', '.join(accepted)}." if accepted else "Nothing is held.")


@app.command
def bindings(*servers: str, mcp_config: Path | None = None, as_json: AsJson = False) -> None:
    """Propose bindings, as TOML to paste into a lease or the settings.

    Args:
        servers: Default: all of them.
        mcp_config: A file of mcpServers. Default: the one last served.
    """
    known = {u.server.name: u for u in upstreams.cached(open_journal(), _file(mcp_config))}
    parts = ["# Guessed from the schemas. Check each: a path bound as text is never checked.\n"]
    for name in servers or [name for name in known if not known[name].server.off]:
        if name not in known:
            raise CommandError(f"There is no server {name}. {nearest(name, list(known))}")
        unlisted = f"# {name} was never listed. Run `librarian upstreams` first.\n"
        parts.append(proposed_bindings(known[name]) if known[name].listing.at else unlisted)
    if as_json:
        print_json({"toml": "\n".join(parts)})
    else:
        say_document("\n".join(parts).rstrip())


@app.command
def trust(*, mcp_config: Path | None = None, as_json: AsJson = False) -> None:
    """Trust the current contents of a configuration that a mission could have written.

    Args:
        mcp_config: A file of mcpServers. Default: the one last served.
    """
    trusted = mark_trusted(open_journal(), _file(mcp_config))
    if as_json:
        print_json({"file": str(trusted.path), "servers": list(trusted.servers)})
    else:
        say(f"Trusted {trusted.path} as it is now, with: {', '.join(trusted.servers)}.")


def _file(given: Path | None) -> Path:
    if file := upstreams.file_in_use(home(), given):
        return file
    raise CommandError(
        "No upstream servers are known. Give --mcp-config FILE, or set mcp_config under "
        f"[upstreams] in {home() / 'settings.toml'}."
    )


def _show(servers: list[ServerHealth]) -> None:
    rows = ([s.name, s.kind, s.state, s.tools, len(s.held)] for s in servers)
    print_table(("Server", "Kind", "State", "Tools", "Held"), rows)
    for server in servers:
        if server.fault:
            say("", f"{server.name}: {server.fault}")
        for name, reason in server.unusable.items():
            say("", f"{server.name}.{name} cannot be used: {reason}")
        for name in server.unmatched:
            say("", f"{server.name} has no tool {name} to switch off. Check the spelling.")
        for held in server.held:
            say("", f"{held.name} is held, as it {'is new' if held.new else 'has changed'}:")
            say(*"\n".join(held.changes).split("\n"))
    say()
    if any(server.kind is ServerKind.STDIO for server in servers):
        level = probe()
        if level.mechanism is Mechanism.NONE:
            say(f"Servers run unconfined, limited only by bindings. {' '.join(level.passed_over)}")
        else:
            say(f"Under {level.mechanism}, stdio servers cannot write sources or see our state.")
    if any(server.held for server in servers):
        say("To accept held tools:  librarian upstreams accept [NAME]")
    say("For bindings to paste into a lease:  librarian upstreams bindings [SERVER]")
