"""The analysis code opens no file, process or socket.

The "no-io" contract in pyproject.toml checks its imports. These tests cover what an import
contract cannot see: calls such as `open`, and I/O that happens while a module loads.
"""

import ast
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
CONTRACT = next(c for c in CONTRACTS["contracts"] if c.get("id") == "no-io")
IO_CALLS = {"open", "read_text", "read_bytes", "write_text", "write_bytes", "__import__"}

# Loading code and the shipped tool table is allowed. So is whatever a library loads for itself.
WATCHED_IMPORT = """
import importlib, sys
import fractal_librarian.journal, fractal_librarian.lease.terms
fractal_librarian.lease.terms.Budget()

def watch(event, details):
    code = (".py", ".pyc", ".so", "classify/tools.toml")
    if event == "open":
        name = str(details[0])
        if not (name.endswith(code) or name.startswith((sys.prefix, sys.base_prefix))):
            print(event, name)
    elif event.startswith(("socket.", "subprocess.", "sqlite3.", "os.sys", "os.fork", "os.exec")):
        print(event)

sys.addaudithook(watch)
for module in sys.argv[1:]:
    importlib.import_module(module)
"""


def covered_modules():
    """Return the path of each module that the contract covers, by the module's name."""
    found = {}
    for pattern in CONTRACT["source_modules"]:
        base = ROOT / pattern.removesuffix(".**").replace(".", "/")
        for path in sorted(base.rglob("*.py")) or [base.with_suffix(".py")]:
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = path
    return {name: path for name, path in found.items() if name not in CONTRACT["forbidden_modules"]}


def io_calls(source):
    called = (node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    names = (getattr(func, "id", None) or getattr(func, "attr", None) for func in called)
    return [name for name in names if name in IO_CALLS]


def touched_by_importing(modules, folder):
    command = [sys.executable, "-B", "-c", WATCHED_IMPORT, *modules]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("module", covered_modules())
def test_a_module_calls_nothing_that_opens_a_file(module):
    assert io_calls(covered_modules()[module].read_text()) == []


def test_importing_the_modules_opens_nothing():
    assert touched_by_importing(covered_modules(), ROOT) == ""


def test_both_checks_catch_a_module_that_opens_a_file(tmp_path):
    source = "open('note', 'w').close()"
    (tmp_path / "impure.py").write_text(source)
    assert io_calls(source) == ["open"]
    assert touched_by_importing(["impure"], tmp_path) == "open note\n"


def test_the_contract_catches_a_forbidden_import_in_every_module(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    modules = covered_modules()
    importing = "fractal_librarian.evals.trace.importing"
    files = dict.fromkeys(modules.values(), f"from os import path\nimport {importing}")
    files[ROOT / f"{importing.replace('.', '/')}.py"] = "import pathlib"
    for path, source in files.items():
        copy = tmp_path / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source)
    for package in ("fractal_librarian", "fractal_librarian/evals"):
        (tmp_path / package / "__init__.py").touch()
    command = [Path(sys.executable).with_name("lint-imports"), "--contract", "no-io", "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = " ".join(done.stdout.split())
    assert done.returncode == 1
    for module in modules:
        assert f"{module} -> os " in report
        assert f"{module} -> {importing} " in report
    assert "pathlib" not in report
