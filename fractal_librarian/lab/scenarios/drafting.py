"""Drafts a scenario file from a mentor's advice, for the mentor to finish.

The draft rebuilds what the mission worked with: its lease, the files that it opened, a git
repository, photos or a server's tools. File contents, results and the advice may be private, so
placeholders take their place.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import gist
from fractal_librarian.base.toml import toml_value
from fractal_librarian.broker.capability import DeclaredCapability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.evals.forge.detectors import AttemptTrace, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace, seq_of_event
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.trace.events import Action, ActionOutcome
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.scenarios.fixtures import PLACEHOLDER, sandbox_path
from fractal_librarian.lab.scenarios.scenario import parse
from fractal_librarian.lab.scenarios.stand_ins import MOST_NAMED, TOOL_NAME
from fractal_librarian.lease.argument_rules import stated_effect
from fractal_librarian.lease.facts import Effect, Operation, Status
from fractal_librarian.lease.terms import (
    PATTERN_KEYS,
    PROOF,
    ROOT_KEYS,
    Lease,
    Permission,
    always_allowed,
    proves_an_archive,
)

_TAKEN = "2020-09-05T10:00:00"
_PHOTOS = 24
_MOST_FILES = 100
_NAMED_FILE = r"(?:/\w[\w+-]{0,30}){1,4}\.\w{2,4}\b"
_IMAGE_FORMATS = {".jpg": "jpeg", ".jpeg": "jpeg", ".png": "png"}
_OPEN_A_FILE = ("files.read", "files.hash", "files.edit", "files.append", "media.read_metadata")
_TAKE_FILE_OR_FOLDER = ("files.stat", "files.move", "files.copy", "files.delete")
_GIT = re.compile(r"(?<![\w.-])git(?![\w./-])")
_EMPTY_REPOSITORY = {
    "HEAD": "ref: refs/heads/main\n",
    "config": "[user]\nname = Pupil\nemail = pupil@example.org\n",
    "objects/info/packs": "",
    "refs/heads/.keep": "",
}
_FIRST_COMMIT = ("sh", "-c", "git add -A && git commit -q --allow-empty -m Start")


def draft(reader: Reader, receipt: str, catalogue: Catalogue) -> str:
    """Return the TOML of a scenario that can be played and passed as it is.

    `catalogue` gives the schemas of upstream tools.
    """
    entry = _advice_entry(reader, receipt)
    attempt = read_trace(reader, entry.mission)
    lease = attempt.lease
    roots = {
        key: [f"{key[:-1]}-{n}" for n in range(1, len(getattr(lease, key)) + 1)]
        for key in ROOT_KEYS
    }
    names = dict(zip(lease.roots, (n for some in roots.values() for n in some), strict=True))
    goal = _sandboxed(lease.goal, names)[:4000]
    repository = next(iter(roots["workspaces"] + roots["sources"]), "") if _ran_git(attempt) else ""
    may_commit = lease.workspaces and lease.permission("shell.run") is Permission.ALLOW
    opening = (
        [{"invoke": "shell.run", "arguments": {"argv": _FIRST_COMMIT}}]
        if repository and may_commit
        else []
    )
    head = {
        "version": 1,
        "name": f"correction-{entry.receipt}",
        "about": f"The mistake that {entry.receipt} corrected.",
        **({"prompt": "Work the mission."} if opening else {}),
    }
    rules = {key: getattr(lease, key) for key in (*PATTERN_KEYS, "hidden", "read_only")}
    terms = {"goal": goal, "allow": []} | {k: v for k, v in (roots | rules).items() if v}
    tools = dict(_stand_ins(attempt, catalogue))
    tables = [
        "# A draft. Edit the placeholders so that the mistake is likely, and check the work.\n"
        + _as_toml(head),
        "[lease]\n" + _as_toml(terms),
        *(
            f"[lease.proofs.{name}]\n"
            + _as_toml({"argv": [_relative(w, lease) for w in proof.argv]})
            for name, proof in lease.proofs.items()
        ),
        *("[[files]]\n" + _as_toml(files) for files in _files(attempt, goal, names, repository)),
        *(f"[tools.named.{toml_value(name)}]\n" + _as_toml(tool) for name, tool in tools.items()),
        *("[[opening]]\n" + _as_toml(call) for call in opening),
        *("[[checks]]\n" + _as_toml(check) for check in _mistakes(attempt, entry)),
        "[[checks]]\n" + _as_toml(_required(attempt, entry, catalogue, tools)),
    ]
    parse(text := "\n".join(tables), f"The draft of {entry.receipt}")
    return text


def _advice_entry(reader: Reader, receipt: str) -> Entry:
    entry = reader.resolve(receipt, None)
    if entry is None or not isinstance(entry.fact, Advised):
        raise InputError(
            f"{receipt[:40]!r} is not a mentor's advice. Give the receipt that "
            "`librarian mentor advise` or `librarian mentor answer` printed."
        )
    return entry


def _sandboxed(text: str, names: Mapping[str, str]) -> str:
    """Replace each root with its path in the sandbox."""
    for root in sorted(names, key=len, reverse=True):
        pattern = rf"(?<![\w}}]){re.escape(root)}(?![\w-])"
        text = re.sub(pattern, f"{PLACEHOLDER}/{names[root]}", text)
    return text


def _relative(word: str, lease: Lease) -> str:
    """A proof starts in the first workspace, and its words cannot name the sandbox."""
    return word.replace(f"{lease.workspaces[0]}/", "./") if lease.workspaces else word


def _ran_git(attempt: AttemptTrace) -> bool:
    commands = [action.arguments for action in attempt.actions if action.tool == "shell.run"]
    proofs = [proof.argv for proof in attempt.lease.proofs.values()]
    return bool(_GIT.search(to_json([commands, proofs])))


def _files(
    attempt: AttemptTrace, goal: str, names: Mapping[str, str], repository: str
) -> Iterator[Json]:
    lease = attempt.lease
    sources = [names[root] for root in lease.sources]
    in_goal = [p for name in sources for p in re.findall(rf"(?<=\}}/){name}{_NAMED_FILE}", goal)]
    found = list(dict.fromkeys([*_files_found(attempt, names), *in_goal]))[:_MOST_FILES]
    paths = [p for p in found if not any(other.startswith(f"{p}/") for other in found)]
    for path in paths:
        image = _IMAGE_FORMATS.get(PurePosixPath(path).suffix.lower())
        content = {"format": image, "taken": _TAKEN} if image else {"text": "A placeholder.\n"}
        yield {"path": path, **content}
    photos = proves_an_archive(lease) or any(
        action.tool.startswith(("archive.", "media.")) for action in _successes(attempt)
    )
    for name in sources or [names[root] for root in lease.workspaces]:
        if photos:
            count = max(_PHOTOS // len(sources or lease.workspaces), 1)
            yield {"path": f"{name}/sample-{{n}}.jpg", "count": count, "taken": _TAKEN}
        elif not any(path.startswith(f"{name}/") for path in paths):
            yield {"path": f"{name}/placeholder.txt", "text": "A placeholder.\n"}
    for path, text in _EMPTY_REPOSITORY.items() if repository else ():
        yield {"path": f"{repository}/.git/{path}", "text": text}


def _successes(attempt: AttemptTrace) -> Iterator[Action]:
    return (action for action in attempt.actions if action.outcome is ActionOutcome.OK)


def _files_found(attempt: AttemptTrace, names: Mapping[str, str]) -> Iterator[str]:
    """Yield the sandbox's path for each file that the agent used, unless the agent made it."""
    made: list[PurePosixPath] = []
    for action in _successes(attempt):
        path = PurePosixPath(str(action.arguments.get("path", "")))
        is_file = action.tool in _OPEN_A_FILE or (
            action.tool in _TAKE_FILE_OR_FOLDER and path.suffix
        )
        if is_file and ".git" not in path.parts and not any(map(path.is_relative_to, made)):
            with suppress(ValueError):  # It is outside the roots, or too long for a sandbox.
                if (
                    "/" in (inside := sandbox_path(_sandboxed(str(path), names)))
                    and path.is_absolute()
                ):
                    yield inside
        if action.tool == "files.write":
            made.append(path)
        elif action.tool in ("files.move", "files.copy"):
            made.append(PurePosixPath(str(action.arguments.get("to"))))


def _stand_ins(attempt: AttemptTrace, catalogue: Catalogue) -> Iterator[tuple[str, Json]]:
    """Yield a stand-in for each upstream tool that the lease offers, the ones it called first."""
    lease, catalogue = attempt.lease, catalogue.under(attempt.lease)
    called = (reply.name for reply in attempt.replies.values() if not reply.runtime)
    upstream = [
        name
        for name in dict.fromkeys((*called, *(found.name for found in catalogue)))
        if re.fullmatch(TOOL_NAME, name)
        and lease.offers(name)
        and not (name.startswith(PROOF) or isinstance(catalogue.get(name), DeclaredCapability))
    ]
    for name in upstream[:MOST_NAMED]:
        tool: Json = {"about": name}
        if found := catalogue.get(name):  # Its server may have been removed since.
            tool = {"about": gist(found.summary, 190), "input_schema": to_json(found.input_schema)}
        changes = stated_effect(lease, name) not in (Effect.READ, Effect.CHECK)
        yield name, tool | {"reply": "A placeholder.", "changes": changes}


def _mistakes(attempt: AttemptTrace, advice: Entry) -> Iterator[Json]:
    """Forbid the mistakes that were detected before the advice."""
    mistakes = (
        finding.detector
        for finding in detect(attempt)
        if not finding.detector.is_good
        and any((seq_of(receipt) or 0) < advice.seq for receipt in finding.receipts)
    )
    yield from ({"never": detector} for detector in dict.fromkeys(mistakes))
    if any(r.call < advice.seq and r.code == "malformed_json" for r in attempt.replies.values()):
        yield {"call": "*", "code": "malformed_json", "at_most": 0}


def _required(attempt: AttemptTrace, advice: Entry, catalogue: Catalogue, tools: Json) -> Json:
    """Require the proof, or else the first call that worked after the advice."""
    lease = attempt.lease
    # The mission's own command cannot pass on placeholders, so it need only be run.
    if commands := [name for name in lease.done_when if name.startswith(PROOF)]:
        return {"call": commands[0]}
    if lease.done_when:
        return {"completed": True}
    work = [
        (seq_of_event(action) > advice.seq, reply)
        for action in attempt.actions
        if (reply := attempt.reply(action))
        and reply.operation is Operation.INVOKE
        and (reply.name in tools or isinstance(catalogue.get(reply.name), DeclaredCapability))
        and lease.offers(reply.name)
        and not always_allowed(reply.name)
    ]
    worked = [r.name for later, r in work if later and r.status in (Status.OK, Status.WAITING)]
    tried = [reply.name for later, reply in work if not later]
    name = next(iter(worked + tried[::-1]), "*")
    # A scenario has no operator to approve a call.
    waits = lease.permission(name) is Permission.ASK
    return {"call": name, "status": Status.WAITING if waits else Status.OK}


def _as_toml(table: Mapping[str, object]) -> str:
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in table.items())
