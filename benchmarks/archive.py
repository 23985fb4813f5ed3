"""The archive beside b3sum, ExifTool and rsync, in one run, with a warm cache.

Usage: python benchmarks/archive.py SCRATCH [ROW...] [--large 3000] [--small 120465]

The generated sets stay in SCRATCH, and later runs reuse them.
"""

import argparse
import compileall
import io
import json
import os
import random
import resource
import select
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

from PIL import Image

import fractal_librarian

LIBRARIAN = str(Path(sys.executable).with_name("librarian"))
CLASSIFY = '"$0" archive classify "$1" "$2" --json'
B3SUM = 'find "$1" -type f -print0 | xargs -0 -P"$(nproc)" -n100 b3sum --num-threads 1'
WARM = 'find "$1" -type f -print0 | xargs -0 -P32 -n100 cat'
EXIFTOOL_FILES = 5000


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    megabytes: float
    megabytes_from_disk: float

    def __str__(self) -> str:
        used = f"{self.processor_seconds:.2f} s of processor time"
        return f"{self.seconds:.2f} s ({used}, {self.megabytes_from_disk:.0f} MB from the disk)"


def make_takeout(folder: Path, files: int) -> None:
    """Three zips of undated 8 KB JPEGs and their sidecars, two thirds of them in another zip."""
    rng, template = random.Random(0), io.BytesIO()
    Image.new("L", (8, 8)).save(template, "JPEG")
    head, end = template.getvalue()[:-2], template.getvalue()[-2:]
    names = (folder / f"takeout-20240301T101500Z-00{part}.zip" for part in (1, 2, 3))
    parts = [zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) for name in names]
    for number in range(files // 2):
        taken = rng.randrange(1_100_000_000, 1_700_000_000)
        name = f"IMG_{number:07}.jpg"
        path = f"Takeout/Google Photos/Photos from {time.gmtime(taken).tm_year}/{name}"
        sidecar = json.dumps({"title": name, "photoTakenTime": {"timestamp": str(taken)}})
        rng.choice(parts).writestr(path, head + rng.randbytes(8000).replace(b"\xff", b"\xfe") + end)
        rng.choice(parts).writestr(f"{path}.supplemental-metadata.json", sidecar)
    for part in parts:
        part.close()


def make_drive(folder: Path, files: int, size: int) -> None:
    """Dated JPEGs in folders of 500, of which one in eight is a duplicate."""
    rng, exif, template = random.Random(0), Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8769)[0x9003] = "YYYY:MM:17 07:12:33"
    Image.new("L", (8, 8)).save(template, "JPEG", exif=exif)
    data, noise = b"", rng.randbytes(size).replace(b"\xff", b"\xfe")
    for number in range(files):
        if number % 8 != 7:
            month = b"%d:%02d" % (rng.randint(2001, 2024), rng.randint(1, 12))
            head = template.getvalue().replace(b"YYYY:MM", month)
            data = b"%b%d%b%b" % (head[:-2], number, noise, head[-2:])
        if number % 500 == 0:
            (roll := folder / f"roll{number // 500}").mkdir()
        (roll / f"IMG_{number:07}.jpg").write_bytes(data)


def generated(folder: Path, make: Callable[..., None], *arguments: int) -> Path:
    """Return the set, making it first if need be. An interrupted one is never reused."""
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft, *arguments)
        draft.rename(folder)
    return folder


def resident_megabytes(pid: int) -> float:
    """Of a process and all beneath it."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for task in tasks for child in task.read_text().split()]
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(map(resident_megabytes, children))


def used_so_far() -> tuple[float, float]:
    """Seconds of processor time and megabytes read from the disk, by processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime, usage.ru_inblock * 512 / 1e6


def measure(script: str, *arguments: object) -> Cost:
    os.sync()
    command = ["sh", "-c", script, LIBRARIAN, *map(str, arguments)]
    began, peak, used = time.perf_counter(), 0.0, used_so_far()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        ended = os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.1)[0]:
            peak = max(peak, resident_megabytes(process.pid))
        os.close(ended)
    if process.returncode:
        sys.exit(f"failed: {script}")
    seconds, (processor, disk) = time.perf_counter() - began, used_so_far()
    return Cost(seconds, processor - used[0], peak, disk - used[1])


def row(what: str, ours: Cost, peer: str, theirs: Cost) -> None:
    ratios = ours.seconds / theirs.seconds, ours.processor_seconds / theirs.processor_seconds
    said = (f"{r:.2f} x the time" if r > 0.5 else f"{1 / r:.1f} x as fast" for r in ratios)
    cells = what, f"{ours}, {ours.megabytes:.0f} MB", f"{peer}: {theirs}", *said
    print(f"| {' | '.join(cells)} |", flush=True)


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


@dataclass
class Drive:
    """A generated source of `files` files of about `size` bytes, and its archive."""

    scratch: Path
    files: int
    size: int

    def __str__(self) -> str:
        size = f"{self.size // 10**6} MB" if self.size >= 10**6 else f"{self.size // 1000} KB"
        return f"{self.files:,} x {size}"

    def generate(self) -> Path:
        folder = self.scratch / f"drive-{self.files}x{self.size}"
        return generated(folder, make_drive, self.files, self.size)

    def warmed(self) -> Path:
        """Read every file into the cache. Call it just before whatever is timed."""
        folder = self.generate()
        if measure(WARM, folder).megabytes_from_disk:  # Some hosts soon evict what was read first.
            measure(WARM, folder)
        return folder

    def classify(self, out: Path) -> Cost:
        return measure(CLASSIFY, self.warmed(), out)


@dataclass
class Takeout:
    scratch: Path
    files: int

    def generate(self) -> Path:
        return generated(self.scratch / f"takeout-{self.files}", make_takeout, self.files)


def compare_b3sum(out: Path, drive: Drive) -> None:
    """The times are short, so each is the median of three interleaved rounds."""
    ours, modes = [], {"": list[Cost](), " --no-mmap": list[Cost]()}
    for number in range(3):
        ours.append(drive.classify(out / str(number)))
        for option, costs in modes.items():
            costs.append(measure(B3SUM + option, drive.generate()))
    for option, costs in modes.items():
        row(f"Classify {drive}", median(ours), f"`b3sum{option}`", median(costs))


def compare_exiftool(out: Path, drive: Drive, sample: Drive) -> None:
    """ExifTool's time is linear in the files, and it would take many minutes for all of them."""
    exiftool = 'exiftool -q -fast -r -DateTimeOriginal "$1"'
    measure(exiftool, next(sample.generate().glob("*/*")))  # Loads ExifTool into the cache.
    cost = measure(exiftool, sample.warmed())
    factor = drive.files / sample.files
    scaled = Cost(*(figure * factor for figure in astuple(cost)))
    once = drive.classify(out)
    row(f"Classify {drive}", once, f"`exiftool -fast`, scaled from {sample.files:,}", scaled)
    again = measure(CLASSIFY, drive.generate(), out)
    row("Classify them again, with nothing new", again, "the first time", once)


def compare_scale(out: Path, tenth: Drive, whole: Drive) -> None:
    once = tenth.classify(out / "tenth")
    peer = f"a tenth of it, {once.megabytes:.0f} MB"
    row(f"Classify {whole}", whole.classify(out / "whole"), peer, once)


def compare_rsync(out: Path, drive: Drive) -> None:
    drive.classify(out / "archive")
    drive.warmed()
    ours = measure('"$0" archive copy "$1" --json', out / "archive")
    rsync = measure('rsync -a "$1" "$2" && sync', drive.warmed(), out / "mirror")
    row(f"Copy {drive}", ours, "`rsync -a`, `sync`", rsync)


def compare_unzip(out: Path, takeout: Takeout) -> None:
    zips, files = takeout.generate(), takeout.files
    import_ = '"$0" archive import "$1" "$2" --json'
    unzip = 'for part in "$3"/*.zip; do unzip -q "$part" -d "$1" || exit; done'
    first, second = out / "from-zips", out / "from-folder"
    ours = measure(import_, zips, first)
    theirs = measure(f"{unzip}; {import_}", out / "unpacked", second, zips)
    stored = [{path.relative_to(each) for path in each.glob("2*/*/*")} for each in (first, second)]
    if stored[0] != stored[1] or len(stored[0]) != files // 2 * 2:
        sys.exit("failed: the zips and the unpacked files were not filed alike")
    row(f"Import a Takeout of {files:,} files", ours, "`unzip`, then import", theirs)


def main() -> None:
    rows = ("classify-large", "classify-small", "copy-small", "copy-large", "scale", "takeout")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder for the sets, which are reused")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(rows)}; default: the first 3")
    parser.add_argument("--large", type=int, default=3000, help="files of 3 MB")
    parser.add_argument("--small", type=int, default=120_465, help="files of 8 KB")
    parser.add_argument("--scale", type=int, default=120_465, help="files of 3 KB, and ten times")
    parser.add_argument("--takeout", type=int, default=20_000, help="files in the Takeout")
    parser.add_argument("--prepare", action="store_true", help="only generate the rows' sets")
    parser.add_argument("--out", type=Path, help="a folder for the copies; default: SCRATCH")
    parser.add_argument("--keep", action="store_true", help="do not delete the copies at the end")
    given = parser.parse_intermixed_args()
    if unknown := set(given.rows) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    scratch = given.scratch
    large, small = Drive(scratch, given.large, 3_000_000), Drive(scratch, given.small, 8000)
    sample = Drive(scratch, min(given.small, EXIFTOOL_FILES), 8000)
    # These fit in one block each, so that the larger set fits in the cache.
    tenth, whole = (Drive(scratch, given.scale * times, 3000) for times in (1, 10))
    takeout = Takeout(scratch, given.takeout)
    comparisons: dict[str, tuple[Callable[..., None], list[Drive | Takeout]]] = {
        "classify-large": (compare_b3sum, [large]),
        "classify-small": (compare_exiftool, [small, sample]),
        "copy-small": (compare_rsync, [small]),
        "copy-large": (compare_rsync, [large]),
        "scale": (compare_scale, [tenth, whole]),
        "takeout": (compare_unzip, [takeout]),
    }
    chosen = {name: comparisons[name] for name in given.rows or rows[:3]}
    for _, sets in chosen.values():
        for each in sets:
            each.generate()
    if given.prepare:
        return
    compileall.compile_dir(fractal_librarian.__path__[0], quiet=1)  # As installing it would.
    out = Path(tempfile.mkdtemp(prefix="out-", dir=given.out or scratch))
    print("| Work | Ours | Beside | Ratio | In processor time |\n|---|---|---|---|---|")
    for name, (compare, sets) in chosen.items():
        (out / name).mkdir()
        compare(out / name, *sets)
    if not given.keep:  # Deleting slows the disk for a while, so it comes last.
        shutil.rmtree(out)


if __name__ == "__main__":
    main()
