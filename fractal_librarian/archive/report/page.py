"""Write the HTML report, with thumbnails of sample files."""

import base64
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from fractal_librarian.archive import audit
from fractal_librarian.archive.contents import hash_new_files, list_destination
from fractal_librarian.archive.errors import ArchiveError, as_archive_errors
from fractal_librarian.archive.folders import OpenFolder, real_path, refuse_nesting
from fractal_librarian.archive.index import open_index
from fractal_librarian.archive.isolation import map_isolated
from fractal_librarian.archive.problems import mostly_not_media
from fractal_librarian.archive.report.data import ReportData, SampleFile
from fractal_librarian.archive.sources import open_source
from fractal_librarian.archive.supervisor import Supervisor
from fractal_librarian.base.text import valid_text

_FILE = "report.html"
_THUMBNAIL_PIXELS = 240
_OPEN_AT_ONCE = 100


def write_report(destination: Path, supervisor: Supervisor, output: Path | None = None) -> Path:
    """Write the report to `output`, which must not exist, or else to `_audit/report.html`."""
    report = ReportData()
    audit.require_archive(destination, supervisor)
    with audit.open_for_checking(destination, supervisor) as archive, open_index(archive) as index:
        list_destination(index)
        hash_new_files(index)
        for run in archive.runs:
            if output:
                refuse_nesting(run.source, real_path(output))
            report.add_run(index, run)
        pictures = _thumbnails(report, supervisor)
        path = output or archive.folder.path / archive.audit.path(_FILE)
        # The page shows photos and their names, so only its owner may read it.
        with (
            as_archive_errors(path),
            _create(output) if output else archive.audit.create(_FILE) as page,
        ):
            page.writelines(map(str.encode, _render(archive.folder.path, report, pictures)))
    return path


def _create(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def _thumbnails(report: ReportData, supervisor: Supervisor) -> dict[str | None, str]:
    """Return the samples' thumbnails by content hash."""
    samples, pictures = report.pictured, dict[str | None, str]()
    for start in range(0, len(samples), _OPEN_AT_ONCE):
        opened: dict[str | None, int] = {}
        with ExitStack() as stack:
            for sample in samples[start : start + _OPEN_AT_ONCE]:
                with suppress(OSError, ArchiveError):
                    opened[sample.record.blake3] = descriptor = _open(sample, supervisor)
                    stack.callback(os.close, descriptor)
            pictures |= zip(opened, map_isolated(_thumbnail, opened.values(), ""), strict=True)
    return pictures


def _thumbnail(descriptor: int) -> str:
    """Return a JPEG in base64, or "". Call it in a worker: a decoder can crash or hang."""
    from pi_heif import register_heif_opener  # type: ignore[import-untyped]
    from PIL import Image, ImageOps

    register_heif_opener()
    encoded = io.BytesIO()
    try:
        with open(descriptor, "rb", closefd=False) as file, Image.open(file) as picture:
            picture.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
            ImageOps.exif_transpose(picture).convert("RGB").save(encoded, "JPEG", quality=70)
    except Exception:  # A decoder can raise any exception.
        return ""
    return base64.b64encode(encoded.getvalue()).decode()


def _open(sample: SampleFile, supervisor: Supervisor) -> int:
    """Open the sample's copy, or its original if it has not been copied yet."""
    archive: OpenFolder = sample.run.destination
    with suppress(OSError):
        return archive.open(sample.record.destination or "")
    with open_source(sample.run.source, supervisor) as source:
        return source.open(sample.record.path)


def _render(
    destination: Path, report: ReportData, pictures: dict[str | None, str]
) -> Iterator[str]:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_format_value,
    )
    return templates.get_template("report.html").generate(
        destination=str(destination),
        report=report,
        warning=mostly_not_media(report.classes["unsupported"], report.records),
        pictures=pictures,
        years=sorted({month[:4] for month in report.months}),
        busiest=max((classes.total() for classes in report.months.values()), default=1),
        today=f"{datetime.now():%Y-%m-%d}",
    )


def _format_value(value: object) -> object:
    if type(value) is int:
        return f"{value:,}"
    return valid_text(value) if type(value) is str else value
