"""`librarian demo`."""

import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from fractal_librarian.base.toml import format_toml
from fractal_librarian.service import wiring
from fractal_librarian.service.cli.output import CommandError, Exit, say, say_document
from fractal_librarian.service.console.sessions import login_link
from fractal_librarian.service.demo.console import LABEL, sample_console
from fractal_librarian.service.demo.photo_mission import DemoError, photo_lease, run_mission
from fractal_librarian.service.demo.samples import make_samples

_MOST_TURNS = 30


def demo(
    source: Path | None = None,
    /,
    *,
    destination: Path | None = None,
    model: str | None = None,
    base_url: str | None = None,
    console: bool = False,
    port: int = 0,
) -> Exit:
    """Run a complete photo mission, with a scripted agent or a real model.

    Args:
        source: A folder of photos, which is only read. Default: generated samples.
        destination: Where the sorted copies go. Default: a new temporary folder.
        model: A model to do the work, such as ollama:qwen3:4b. Default: a script.
        base_url: For an openai:NAME on llama.cpp, its address: http://127.0.0.1:8080/v1.
        console: Instead, open the console with three scripted attempts to explore.
        port: The port for --console. Default: a free one.
    """
    if console:
        if source or destination or model:
            raise CommandError("--console works on samples only. Leave out folders and --model.")
        _show_console(port)
        return Exit.DONE
    if base_url and not model:
        raise CommandError("--base-url says where a model is served. Add --model openai:NAME.")
    if port:
        raise CommandError("--port is for the console. Add --console.")
    if source and not source.is_dir():
        raise CommandError(
            f"{source} is not a folder. Name a folder of photos, or none for samples."
        )
    own_photos = source is not None  # Their jobs may be long, and their stops need a person.
    if source is None or destination is None:
        scratch = Path(tempfile.mkdtemp(prefix="librarian-demo-"))
        destination = destination or scratch / "archive"
        if source is None:
            make_samples(source := scratch / "photos")
    if model:
        return _with_model(
            source.resolve(), destination.resolve(), model, base_url, wait=own_photos
        )
    journal = wiring.open_journal()
    try:
        mission = run_mission(
            wiring.make_broker(journal), source.resolve(), destination.resolve(), say
        )
    except DemoError as error:
        raise CommandError(str(error), Exit.FAILED) from error
    say("", f"The archive is in {destination.resolve()}")
    say(f"The journal is in {journal.path}")
    say(f"To read it: librarian journal tail --mission {mission}")
    return Exit.DONE


def _with_model(
    source: Path, destination: Path, model: str, base_url: str | None, *, wait: bool
) -> Exit:
    from fractal_librarian.service.cli.lab.run import run

    terms = photo_lease(source, destination).model_dump(exclude_defaults=True, exclude={"pupil"})
    with tempfile.TemporaryDirectory(prefix="librarian-demo-") as scratch:
        (lease := Path(scratch, "demo.toml")).write_text(format_toml(terms, {}), encoding="utf-8")
        say("The lease:", *(f"  {line}" for line in lease.read_text("utf-8").splitlines()), "")
        sys.stdout.flush()
        status = run(lease, model=model, base_url=base_url, most_turns=_MOST_TURNS, wait=wait)
    if status is Exit.DONE:
        say(f"The archive is in {destination}")
    return status


def _show_console(port: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the scratch folder is removed
    say("Playing three scripted attempts through the real broker...")
    with tempfile.TemporaryDirectory(prefix="librarian-demo-") as scratch:
        try:
            with sample_console(Path(scratch).resolve(), port) as (home, url):
                say_document(LABEL)
                say("To try: answer the question in the Inbox, and add the missing rating.")
                say("", f"Open {login_link(home, url)}&then=/pupils")
                say("", "Ctrl-C ends it and removes the sample. Your own journal is not touched.")
                sys.stdout.flush()
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()
        except DemoError as error:
            raise CommandError(str(error), Exit.FAILED) from error
