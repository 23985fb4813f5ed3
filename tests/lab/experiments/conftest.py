import pytest

from fractal_librarian.evals.trace.events import Action, ActionOutcome, Transcript
from fractal_librarian.evals.trace.importing import ImportLabels, record


@pytest.fixture
def worked(rig):
    """A journal with an imported mission. Each step's output names its place."""
    steps = [
        ("Bash", {"command": "pytest"}, ActionOutcome.FAILED),
        ("Edit", {"file_path": "a.py"}, ActionOutcome.OK),
        ("Bash", {"command": "pytest"}, ActionOutcome.OK),
    ] * 8
    events = tuple(Action(*step, output=f"<step {n}>") for n, step in enumerate(steps))
    record(rig.journal, Transcript("test", events), rig.root / "mending.json", ImportLabels())
    return rig
