"""The commands, and the first screen of help. It imports nothing, so that it answers at once."""

ABOUT = "A capability broker, mission lease and journal for LLM agents."

MAIN = {
    "demo": ("demo:demo", "Work a whole photo mission with a scripted agent."),
    "serve": ("serve:serve", "Start the broker and its console."),
    "connect": ("connect:app", "Plug a mission into Open WebUI, Claude Code or MCP."),
    "lease": ("lease:app", "Write leases, and grant and govern missions."),
    "archive": ("archive:app", "Sort, copy and verify photos, with no agent."),
    "run": ("lab.run:run", "Work a mission with a real model."),
    "forge": ("evals.forge:app", "Rate attempts, write lessons, and follow their transfer."),
    "doctor": ("doctor:doctor", "Check this installation, and say how to mend it."),
}
MORE = {
    "Operators": {
        "console": ("serve:console", "Print a link that logs you in to the console."),
        "journal": ("journal:app", "Read, verify, back up and erase what was recorded."),
        "token": ("token:app", "Make and withdraw tokens."),
        "capabilities": ("capabilities:app", "List, search and inspect what agents can use."),
        "upstreams": ("upstreams:app", "See and accept the tools of other servers."),
    },
    "Mentors": {
        "mentor": ("evals.mentor:app", "Read and answer agents' questions."),
        "review": ("evals.review:app", "Mature a lesson or a claim under review."),
        "trace": ("evals.trace:app", "Import transcripts, and see whether agents checked first."),
        "reason": ("evals.reason:app", "Scope a question, plan it, and gate a verdict."),
        "scenario": ("lab.scenario:app", "Replay known failures against a model."),
        "experiment": ("lab.experiment:app", "Lock, run and report an experiment."),
    },
    "Runtimes": {"mcp": ("serve:mcp", "Serve one mission over MCP on standard streams.")},
}
COMMANDS = MAIN | {name: command for group in MORE.values() for name, command in group.items()}
"""Each name's place under `commands`, and its summary."""


def first_screen() -> str:
    more = {who: list(group) for who, group in MORE.items()}
    more["Runtimes"].append("hook")  # which `__main__` runs by itself
    return "\n".join(
        [
            f"Usage: librarian COMMAND\n\n{ABOUT}\n",
            *(f"  {name:<9}{summary}" for name, (_, summary) in MAIN.items()),
            "",
            *(f"  {who + ':':<11}{', '.join(names)}" for who, names in more.items()),
            "\nBegin with `librarian demo`. Each command takes --help, and most take --json.",
        ]
    )
