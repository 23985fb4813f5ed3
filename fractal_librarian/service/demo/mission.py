"""Sets the demo's stage: the folders, the lease and a real server."""

from collections.abc import Callable
from pathlib import Path

from fractal_librarian.broker.operations import Broker
from fractal_librarian.client import Client
from fractal_librarian.lease import acts
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.demo.script import ScriptedAgent
from fractal_librarian.service.web.app import make_app
from fractal_librarian.service.web.server import in_background


def photo_lease(source: Path, destination: Path) -> Lease:
    return Lease(
        name="demo",
        goal="Sort copies of the photos by year and month, and prove that none is missing.",
        pupil="script",
        sources=(str(source),),
        destinations=(str(destination),),
        allow=("files.*", "media.*", "archive.*"),
        done_when=("archive.verify",),
    )


def work_mission(broker: Broker, source: Path, destination: Path, say: Callable[..., None]) -> str:
    """Grant the lease, let the script work it over HTTP, and give the mission's id."""
    lease = photo_lease(source, destination)
    issued = acts.grant(broker.journal, lease)
    with in_background(make_app(broker)) as url:
        say(f"The agent here is a script, not a model. The server at {url} is the real one.")
        say("", f"The operator grants the mission {issued.mission}")
        for sentence in explain(lease):
            say(f"  {sentence}")
        try:
            ScriptedAgent(Client(issued.token, url), source, destination, say).work()
        finally:
            # If the script was cut short, no later server should take up its jobs.
            acts.revoke(broker.journal, issued.mission)
    return issued.mission
