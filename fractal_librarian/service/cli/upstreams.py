"""`librarian upstreams`: check other servers, accept their tools, sign in, and answer them."""

from pathlib import Path

from cyclopts import App

from fractal_librarian.base.text import counted, nearest
from fractal_librarian.broker.schemas import properties_of
from fractal_librarian.journal import to_json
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
from fractal_librarian.upstreams.client import UpstreamError
from fractal_librarian.upstreams.configuration import (
    ServerKind,
    describe_ignored,
    mark_trusted,
    read_configuration,
)
from fractal_librarian.upstreams.health import ServerHealth, health_of, proposed_bindings
from fractal_librarian.upstreams.listings import ListingCache
from fractal_librarian.upstreams.questions import ServerQuestion, answer_question, open_questions

app = App("upstreams", help="See and accept the tools of other servers, sign in, and answer them.")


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
        for file in sorted({s.env_file for s in trusted.servers.values() if s.env_digest}):
            say(f"Trusted {file} as it is now.")


@app.command
def login(name: str, /, *, mcp_config: Path | None = None, as_json: AsJson = False) -> None:
    """Sign in to an MCP server with OAuth, in a browser.

    Args:
        name: The server.
        mcp_config: A file of mcpServers. Default: the one last served.
    """
    try:
        upstream = upstreams.log_in(open_journal(), _file(mcp_config), name)
    except UpstreamError as error:
        raise CommandError(f"Could not sign in to {name}: {error}", Exit.FAILED) from None
    if upstream.fault:
        raise CommandError(f"Signed in, but {name} still fails. {upstream.fault}", Exit.FAILED)
    tools = len(upstream.offer.capabilities)
    if as_json:
        print_json({"server": name, "tools": tools})
    else:
        say(f"Signed in to {name}, which offers {counted(tools, 'tool')}.")


@app.command
def logout(name: str, /, *, mcp_config: Path | None = None, as_json: AsJson = False) -> None:
    """Delete a server's OAuth tokens, and revoke them if possible.

    Args:
        name: The server.
        mcp_config: A file of mcpServers. Default: the one last served.
    """
    try:
        revoked = upstreams.log_out(open_journal(), _file(mcp_config), name)
    except UpstreamError as error:
        raise CommandError(f"Could not sign out of {name}: {error}", Exit.FAILED) from None
    if as_json:
        print_json({"server": name, "revoked": revoked})
    else:
        say(f"Signed out of {name}. {'The tokens were' if revoked else 'No token was'} revoked.")


@app.command
def questions(*, as_json: AsJson = False) -> None:
    """Show the questions that servers are waiting for you to answer."""
    with open_journal().reading() as reader:
        waiting = open_questions(reader)
    if as_json:
        print_json({"questions": [question.model_dump(mode="json") for question in waiting]})
    elif not waiting:
        say("No server is waiting for an answer.")
    else:
        for question in waiting:
            _show_question(question)


@app.command
def answer(receipt: str, /, *values: str, decline: bool = False, as_json: AsJson = False) -> None:
    """Answer a server's question.

    Args:
        receipt: The question, such as r41.
        values: One FIELD=VALUE for each field. Write a list as JSON.
        decline: Refuse to answer.
    """
    pairs = [value.partition("=") for value in values]
    given = {field: value for field, equals, value in pairs if equals}
    if len(given) < len(pairs):
        raise CommandError("Give each field once, as FIELD=VALUE.")
    sent = answer_question(open_journal(), receipt, given, decline=decline)
    if as_json:
        print_json(sent.model_dump(mode="json"))
    else:
        say(f"{'Declined' if decline else 'Answered'} {receipt}.")


def _show_question(question: ServerQuestion) -> None:
    during = " or ".join(f"{job.capability} of {job.mission}" for job in question.jobs)
    say(f"{question.receipt}: {question.server} asks, during {during}:")
    say(*(f"  > {line}" for line in question.message.splitlines()))
    if question.url:
        say(f"  If you trust this address, open it and finish there first: {question.url}")
    form = question.form or {}
    for name, part in properties_of(form).items():
        say(f"  {name}: {to_json(part)}")
    if required := form.get("required"):
        say(f"  Required: {to_json(required)}")
    fields = " FIELD=VALUE..." if properties_of(form) else ""
    say(f"  To answer:  librarian upstreams answer {question.receipt}{fields}")
    say(f"  To refuse:  librarian upstreams answer {question.receipt} --decline", "")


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
