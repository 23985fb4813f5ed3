import pytest

from fractal_librarian.evals.trace.events import Action, Outcome, Transcript
from fractal_librarian.evals.trace.importing import Labels, record


@pytest.fixture
def worked(rig):
    """A journal with an imported mission. Each step's output names its place."""
    steps = [
        ("Bash", {"command": "pytest"}, Outcome.FAILED),
        ("Edit", {"file_path": "a.py"}, Outcome.OK),
        ("Bash", {"command": "pytest"}, Outcome.OK),
    ] * 8
    events = tuple(Action(*step, output=f"<step {n}>") for n, step in enumerate(steps))
    record(rig.journal, Transcript("test", events), rig.root / "mending.json", Labels())
    return rig
