"""Writes the report."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from fractal_librarian.archive import audit
from fractal_librarian.archive.errors import ArchiveError, explained
from fractal_librarian.archive.findings import mostly_not_media
from fractal_librarian.archive.folders import Folder, open_source, real, refuse_nesting
from fractal_librarian.archive.index import open_index
from fractal_librarian.archive.report.tally import Sample, Tally
from fractal_librarian.archive.report.thumbnails import thumbnails
from fractal_librarian.archive.store.contents import hash_new_files, list_destination
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_FILE = "report.html"


def write_report(destination: Path, supervisor: Supervisor, output: Path | None = None) -> Path:
    """Write the page, by default as `_audit/report.html`. Any other file must not exist yet."""
    tally = Tally()
    audit.require_archive(destination, supervisor)
    with audit.open_for_checking(destination, supervisor) as archive, open_index(archive) as index:
        list_destination(index)
        hash_new_files(index)
        for run in archive.runs:
            if output:
                refuse_nesting(run.source, real(output))
            tally.add_run(index, run)
        pictures = _pictures(tally, supervisor)
        path = output or archive.folder.path / archive.audit.path(_FILE)
        # The page shows photos and their names, so only its owner may read it.
        with explained(path), _create(output) if output else archive.audit.create(_FILE) as page:
            page.writelines(map(str.encode, _render(archive.folder.path, tally, pictures)))
    return path


def _create(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def _pictures(tally: Tally, supervisor: Supervisor) -> dict[str | None, str]:
    """Thumbnails by hash."""
    samples = [sample for some in tally.samples.values() for sample in some]
    opened: dict[str | None, int] = {}
    with ExitStack() as stack:
        for sample in samples:
            with suppress(OSError, ArchiveError):
                opened[sample.record.blake3] = descriptor = _open(sample, supervisor)
                stack.callback(os.close, descriptor)
        return dict(zip(opened, thumbnails(list(opened.values())), strict=True))


def _open(sample: Sample, supervisor: Supervisor) -> int:
    """The copy; or the original, if none is made yet."""
    archive: Folder = sample.run.destination
    with suppress(OSError):
        return archive.open(sample.record.destination or "")
    with open_source(sample.run.source, supervisor) as source:
        return source.open(sample.record.path)


def _render(destination: Path, tally: Tally, pictures: dict[str | None, str]) -> Iterator[str]:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    return templates.get_template("report.html").generate(
        destination=str(destination),
        tally=tally,
        warning=mostly_not_media(tally.classes["unsupported"], tally.records),
        pictures=pictures,
        years=sorted({month[:4] for month in tally.months}),
        busiest=max((classes.total() for classes in tally.months.values()), default=1),
        today=f"{datetime.now():%Y-%m-%d}",
    )


def _shown(value: object) -> object:
    if type(value) is int:
        return f"{value:,}"
    return valid_text(value) if type(value) is str else value
