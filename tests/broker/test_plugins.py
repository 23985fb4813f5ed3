import re
import subprocess
import sys
from pathlib import Path

import pytest

from fractal_librarian import Effect, capability
from fractal_librarian.testing import mission
from tests.rig import Rig

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin"
SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)


def test_the_example_installs_and_runs_under_the_lease(tmp_path, monkeypatch, request):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet"]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", *offline]
    subprocess.run([*pip, "--target", tmp_path / "site", EXAMPLE], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    rig = Rig(tmp_path.resolve())
    request.addfinalizer(rig.close)
    (rig.source / "a.txt").write_text("one two\nthree")
    agent = rig.grant(allow=["words.*"])
    found = agent.send("discover", {"query": "how many words"}).result["matches"][0]["name"]
    assert agent.invoke(found, path=rig.source / "a.txt").result == {"words": 3}
    assert agent.invoke(found, path=rig.outside / "a.txt").status == "stopped"
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE]
    subprocess.run(words, env=rig.env | {"PYTHONPATH": str(tmp_path / "site")}, check=True)


def test_a_mission_for_testing_has_a_real_lease_and_leaves_nothing(tmp_path):
    @capability("sums.add", effect=Effect.READ)
    def add(name: int, other: int = 1) -> int:
        """Add two numbers."""
        return name + other

    assert add(2, other=3) == 5
    with mission(add, sources=[tmp_path], deny=["files.hash"]) as agent:
        assert agent.discover("add numbers").result["matches"][0]["name"] == "sums.add"
        assert agent.inspect("sums.add").result["input_schema"]["required"] == ["name"]
        assert agent.invoke("sums.add", name="2").result == {"value": 3}
        assert agent.invoke("files.hash", path=tmp_path).status == "denied"
    assert not list(tmp_path.iterdir())
    with pytest.raises(Exception, match="sources"), mission(source=[tmp_path]):
        pass


def test_the_page_shows_the_example_as_it_is():
    assert SNIPPETS[0] == (EXAMPLE / "librarian_words.py").read_text()
    assert SNIPPETS[1] == (EXAMPLE / "test_words.py").read_text()


def test_the_pages_proof_completes_a_mission_only_when_it_passes(rig):
    page = {}
    exec(SNIPPETS[2], page)
    rig.offer(page["check"])
    agent = rig.grant(done_when=["words.check"])
    for text, completes in (("", False), ("words", True)):
        (rig.source / "a.txt").write_text(text)
        proof = agent.invoke("words.check", folder=rig.source)
        reply = agent.invoke("mission.complete", summary="Checked.", receipts=[proof.receipt])
        assert (reply.status == "ok") is completes
