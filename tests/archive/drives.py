"""Small drives, and a supervisor that a test can steer."""

import io
import itertools
import json
import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

from PIL import ExifTags, Image

from fractal_librarian.archive import decisions, disk
from fractal_librarian.archive.check.checker import check
from fractal_librarian.archive.check.verifier import verify
from fractal_librarian.archive.importer import import_source
from fractal_librarian.archive.scan.classifier import classify
from fractal_librarian.archive.store import refiling
from fractal_librarian.archive.store.copier import copy
from fractal_librarian.base import files as base_files

MARCH_2019 = 1_552_651_200


class Halted(Exception):
    pass


def jpeg(taken="2020:11:17 07:12:33", salt=""):
    exif = Image.Exif()
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    stream = io.BytesIO()
    Image.new("L", (8, 6)).save(stream, "JPEG", exif=exif, comment=str(salt))
    return stream.getvalue()


def xmp(taken, rating=0):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/" '
        'xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f'exif:DateTimeOriginal="{taken}" xmp:Rating="{rating}"/></rdf:RDF></x:xmpmeta>'
    ).encode()


def fill(folder, files, mtime=MARCH_2019):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (mtime, mtime))
    return folder


def album(count):
    """Photos with clashing names and some copies, over several folders and months."""
    return {
        f"roll {n // 7}/IMG_{n % 7}.jpg": jpeg(f"2020:0{1 + n % 3}:17 07:12:33", n % (count - 3))
        for n in range(count)
    }


@dataclass
class Steered:
    sources: list[Path] | None = None
    unreadable: list[Path] = field(default_factory=list)
    unwritable: list[Path] = field(default_factory=list)
    budget: float = float("inf")
    watch: object = None
    opened: list[Path] = field(default_factory=list)

    def open_folder(self, path, *, write):
        self.opened.append(path)
        if write:
            path.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def may_read(self, path):
        return self.sources is None or any(map(path.is_relative_to, self.sources))

    def fenced(self, *, write):
        return self.unwritable if write else self.unreadable

    def protects(self, path, *, write):
        return False

    def spend(self, size):
        if size > self.budget:
            raise Halted
        self.budget -= size

    def checkpoint(self, progress):
        if self.watch:
            self.watch(progress)


@dataclass
class Job:
    """One source and one destination."""

    source: Path
    destination: Path

    @classmethod
    def of(cls, root, files, name="drive"):
        return cls(fill(root.resolve() / name, files), root.resolve() / "archive")

    def classify(self, supervisor=None, **options):
        return classify(self.source, self.destination, supervisor or Steered(), **options)

    def copy(self, supervisor=None, **options):
        return copy(self.destination, supervisor or Steered(), **options)

    def verify(self, supervisor=None, **options):
        return verify(self.destination, supervisor or Steered(), **options)

    def redate(self, path, date, **options):
        return refiling.redate(self.destination, [Path(path)], date, Steered(), **options)

    def refile(self, **options):
        return refiling.refile(self.destination, Steered(), **options)

    def check(self, supervisor=None):
        return check(self.source, self.destination, supervisor or Steered())

    def import_(self, **options):
        return import_source(self.source, self.destination, Steered(), **options)

    def waive(self, *paths, reason="bad sector"):
        return decisions.waive(self.destination, [Path(path) for path in paths], reason, Steered())

    def retire(self):
        return decisions.retire(self.destination, str(self.source), "wiped", Steered())

    def finish(self):
        self.classify()
        self.copy()
        return self.verify()

    def audit(self, file):
        (run,) = self.destination.glob(f"_audit/*-{self.source.name}")
        return run / file

    def records(self):
        lines = self.audit("manifest.jsonl").read_text().splitlines()
        return {record["path"]: record for record in map(json.loads, lines)}

    def places(self):
        return {path: (r["placement"], r["destination"]) for path, r in self.records().items()}

    def stored(self):
        files = (p for p in self.destination.rglob("*") if p.is_file() and "_audit" not in p.parts)
        return {str(path.relative_to(self.destination)): path.read_bytes() for path in files}


def faults(result):
    return {(problem.kind, problem.path) for problem in result.problems}


def kinds(result):
    return {problem.kind for problem in result.problems}


def fail_to_open(monkeypatch, code, *names):
    """Tests may run as root, whom no permission bit stops."""
    real_open = os.open

    def failing(path, *arguments, **options):
        if path in names:
            raise OSError(code, os.strerror(code), path)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", failing)


def kill_at(moment):
    """Kill this process as it makes its Nth write, sync, rename or removal. For forked children."""
    calls = itertools.count()

    def fatal(real):
        def call(*arguments, **options):
            if next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)

        return call

    base_files.write_all, base_files.sync = fatal(base_files.write_all), fatal(base_files.sync)
    os.replace, os.unlink = fatal(os.replace), fatal(os.unlink)
    disk.publish = fatal(disk.publish)


def run_killed(moment, command):
    """Run a command in a child that is killed at its Nth write. Return False if it ended first."""
    if (child := os.fork()) == 0:
        try:
            kill_at(moment)
            command()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])
