"""The list of commands and the main help. It imports nothing, so that `--help` is fast."""

ABOUT = "A capability broker, mission lease and journal for LLM agents."

MAIN_COMMANDS = {
    "demo": ("demo:demo", "Run a complete photo mission with a scripted agent."),
    "serve": ("serve:serve", "Start the broker and its console."),
    "connect": ("connect:app", "Connect Open WebUI, Claude Code or an MCP client."),
    "lease": ("lease:app", "Write leases, and grant and manage missions."),
    "archive": ("archive:app", "Sort, copy and verify photos, with no agent."),
    "run": ("lab.run:run", "Run a mission with a real model."),
    "forge": ("evals.forge:app", "Rate attempts, write lessons, and check their transfer."),
    "doctor": ("doctor:doctor", "Check this installation and suggest fixes."),
}
OTHER_COMMANDS = {
    "Operators": {
        "console": ("serve:console", "Print a link that logs you in to the console."),
        "call": ("call:call", "Invoke one capability with a mission's token, to try its lease."),
        "journal": ("journal:app", "Read, verify, back up and erase what was recorded."),
        "token": ("token:app", "Create and revoke tokens."),
        "capabilities": ("capabilities:app", "List, search and inspect what agents can use."),
        "upstreams": ("upstreams:app", "See and accept the tools of other servers."),
    },
    "Mentors": {
        "mentor": ("evals.mentor:app", "Read and answer agents' questions."),
        "review": ("evals.review:app", "Review a lesson or a claim."),
        "trace": ("evals.trace:app", "Import transcripts, and see whether agents checked first."),
        "reason": ("evals.reason:app", "Scope a question, plan it, and check the conclusion."),
        "scenario": ("lab.scenario:app", "Replay known failures against a model."),
        "experiment": ("lab.experiment:app", "Lock, run and report an experiment."),
    },
    "Runtimes": {"mcp": ("serve:mcp", "Serve one mission over MCP on standard streams.")},
}
COMMANDS = MAIN_COMMANDS | {
    name: command for group in OTHER_COMMANDS.values() for name, command in group.items()
}
"""Maps each command's name to its `module:function` in this package, and its summary."""


def main_help() -> str:
    more = {who: list(group) for who, group in OTHER_COMMANDS.items()}
    more["Runtimes"].append("hook")  # `__main__` runs this one directly
    return "\n".join(
        [
            f"Usage: librarian COMMAND\n\n{ABOUT}\n",
            *(f"  {name:<9}{summary}" for name, (_, summary) in MAIN_COMMANDS.items()),
            "",
            *(f"  {who + ':':<11}{', '.join(names)}" for who, names in more.items()),
            "\nBegin with `librarian demo`. Each command takes --help, and most take --json.",
        ]
    )
