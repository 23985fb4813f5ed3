"""Check the manual's commands, TOML, links and opening examples against the product."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import pytest
from cyclopts import CycloptsError

from fractal_librarian.base.toml import validate
from fractal_librarian.evals.trace.classify.table import ToolTable
from fractal_librarian.lab.experiments.designs import ProbeFile
from fractal_librarian.lab.scenarios import scenario
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.cli.app import command_tree
from fractal_librarian.service.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^(?:\$ )?|\$\(|&& |\| |exec (?:-T )?librarian )librarian (?!=|librarian)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
_SCENARIO = """version = 1
name = "part"
lease = { goal = "g", allow = [] }
checks = [{ completed = true }]
"""


def blocks(text, *languages):
    return [code for language, code in FENCE.findall(text) if language in languages]


def commands(page):
    """The words after each `librarian`, up to a pipe, a redirection or a comment."""
    for code in blocks(page.read_text(), "", "sh", "console"):
        for line in code.replace("\\\n", " ").splitlines():
            for found in COMMAND.finditer(line.strip()):
                words = shlex.shlex(found.string[found.end() :], posix=True, punctuation_chars=True)
                words.whitespace_split = True
                yield list(takewhile(lambda word: word.strip("();<>|&"), words))


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", page.read_text())):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_command_parses():
    tree, refused = command_tree(), []
    found = [(page.name, words) for page in PAGES for words in commands(page)]
    for name, words in found:
        try:
            tree.parse_args(words, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            refused.append(f"{name}: librarian {shlex.join(words)}: {error}")
    assert not refused
    assert len(found) > 100


def test_every_toml_block_is_valid_as_what_it_is():
    found = [(page.name, code) for page in PAGES for code in blocks(page.read_text(), "toml")]
    for name, code in found:
        data = tomllib.loads(code)
        if "checks" in data:
            scenario.parse(code, name)
        elif "vary" in data:
            scenario.parse(f"{_SCENARIO}{code}", name)
        elif "tools" in data:
            ToolTable().extended(code, name)
        elif "probes" in data:
            validate(ProbeFile, data, name)
        elif "project" in data:
            assert code in (ROOT / "examples/plugin/pyproject.toml").read_text()
        elif data.keys() <= Settings.model_fields.keys():
            validate(Settings, data, name)
        else:
            rest = {} if "name" in data else {"name": "part", "goal": "A part.", "allow": ["*"]}
            validate(Lease, rest | data, name)
    assert found


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(ROOT / "README.md")}


@pytest.fixture
def start(tmp_path):
    """Return a function that runs the shell blocks under a page's Start heading."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LIBRARIAN_SERVER_PORT": str(port),
        "LIBRARIAN_URL": f"http://127.0.0.1:{port}",
        "TMPDIR": str(tmp_path),
        "no_proxy": "127.0.0.1",
    }

    def run(name, **more):
        section = (ROOT / "docs" / name).read_text().split("\n## Start\n")[1].split("\n## ")[0]
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", "".join(blocks(section, "sh"))],
            cwd=tmp_path,
            env=environment | more,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            printed, _ = shell.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0, printed
        return printed

    return run


def test_the_readmes_mission_prints_what_it_shows(tmp_path):
    shown = blocks((ROOT / "README.md").read_text(), "console")[0]
    path, token = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", ""
    for step in shown.replace("/tmp/", f"{tmp_path}/").split("$ ")[1:]:
        command, *lines = step.splitlines()
        ran = subprocess.run(
            ["sh", "-c", command],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "LIBRARIAN_TOKEN": token},
            capture_output=True,
            text=True,
            check=False,
        )
        assert not ran.stderr
        assert set(lines) <= set(ran.stdout.splitlines())
        token = ran.stdout.split()[-1] if "lease grant" in command else token


def test_an_operator_gets_a_mission(start, librarian):
    assert "family-photos-1" in start("operating.md")
    assert librarian("lease", "revoke", "family-photos-1").status == 0


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_an_integrator_gets_three_good_replies(start):
    printed = start("agents.md")
    assert printed.count('"status":"ok"') == 3
    assert "Buy film." in printed


def test_a_mentor_rates_the_guess_that_the_page_names(start, librarian, tmp_path, monkeypatch):
    assert "Guessed an argument, then" in start("mentoring.md")
    monkeypatch.setenv("LIBRARIAN_HOME", str(tmp_path / "practice"))
    assert "There is no argument" in librarian("journal", "show", "r10").out


def test_a_lease_author_grants_a_drafted_lease(start, librarian):
    start("leases.md")
    assert "pictures" in librarian("journal", "export").out


def test_an_analyst_sees_the_demos_beliefs(start):
    assert "validation_complete" in start("analysis.md")


@pytest.mark.skipif(not find_spec("pip"), reason="needs pip")
def test_a_plugin_author_sees_the_new_capability(start, tmp_path):
    shutil.copytree(ROOT / "examples/plugin", tmp_path / "examples/plugin")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    site = str(tmp_path / "site")
    # Offline, and into the scratch folder. To pip, 0 here means "no isolation".
    pip = {"PIP_TARGET": site, "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    assert "Count the words in a text file." in start("plugins.md", PYTHONPATH=site, **pip)
