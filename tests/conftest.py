import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from fractal_librarian.service.cli import app
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from tests.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.delenv("LIBRARIAN_URL", raising=False)
    monkeypatch.setenv("LIBRARIAN_HOME", str(tmp_path.resolve() / "home"))
    monkeypatch.setenv("LIBRARIAN_SEARCH_MODEL", "none")


@pytest.fixture
def rig(tmp_path):
    made = Rig(tmp_path.resolve())
    yield made
    made.close()


@pytest.fixture
def url(rig):
    with in_background(make_app(rig.broker)) as address:
        yield address


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def librarian(capfd):
    """Runs a command in this process, on the rig's home."""

    def run(*words):
        capfd.readouterr()
        status = app.run([str(word) for word in words])
        return Ran(status, *capfd.readouterr())

    return run
