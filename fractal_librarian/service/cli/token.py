"""`librarian token`: create, list and revoke tokens."""

from typing import Literal

from cyclopts import App

from fractal_librarian.journal import Role
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lease import operator_actions, tokens
from fractal_librarian.service.cli.output import AsJson, print_json, print_table, say
from fractal_librarian.service.settings import home
from fractal_librarian.service.wiring import open_journal

app = App("token", help="Create and revoke tokens. Only their hashes are stored.")


@app.command
def create(
    role: Literal["agent", "mentor", "operator"] = "agent",
    *,
    mission: str | None = None,
    label: str = "",
    as_json: AsJson = False,
) -> None:
    """Create a token, and print it once.

    Args:
        role: The holder's role.
        mission: The mission that an agent's token is for.
        label: Who or what holds it. A mentor's ratings carry this name.
    """
    token = operator_actions.issue_token(open_journal(), Role(role), mission, label)
    if as_json:
        print_json({"token": token})
    else:
        say(token)


@app.command(name="list")
def list_tokens(*, as_json: AsJson = False) -> None:
    """List the valid tokens."""
    with open_journal().reading() as reader:
        bearers = sorted(reader.rows(tokens.TOKENS).values(), key=lambda b: int(b.id[1:]))
    if as_json:
        print_json({"tokens": [bearer.model_dump(exclude={"digest"}) for bearer in bearers]})
    else:
        rows = ([b.id, b.role, b.mission, b.label] for b in bearers)
        print_table(("Id", "Role", "Mission", "Label"), rows)


@app.command
def revoke(token: str, /, *, as_json: AsJson = False) -> None:
    """Revoke a token. Give its id or the token itself."""
    with using_reserve(home()):  # Even opening the journal needs disk space.
        withdrawn = operator_actions.revoke_token(open_journal(), token)
    if as_json:
        print_json({"revoked": withdrawn})
    else:
        say(f"{withdrawn} no longer works.")
