"""The archive beside b3sum, ExifTool and rsync, in one run, with a warm cache.

Usage: python benchmarks/archive.py SCRATCH [--small 120465] [--large 3000] [--scale]
       python benchmarks/archive.py SCRATCH --takeout 20000
"""

import argparse
import io
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

LIBRARIAN = str(Path(sys.executable).with_name("librarian"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    processor_seconds: float = 0


def make_takeout(folder: Path, files: int) -> Path:
    """Three zips of undated 8 KB JPEGs and their sidecars, two thirds of them in another zip."""
    if folder.exists():
        return folder
    folder.mkdir(parents=True)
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
    return folder


def make_drive(folder: Path, files: int, size: int) -> Path:
    """Dated JPEGs in folders of 500, of which one in eight is a duplicate."""
    if folder.exists():
        return folder
    rng, exif, template = random.Random(0), Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8769)[0x9003] = "YYYY:MM:17 07:12:33"
    Image.new("L", (8, 8)).save(template, "JPEG", exif=exif)
    data = b""
    for number in range(files):
        if number % 8 != 7:
            month = b"%d:%02d" % (rng.randint(2001, 2024), rng.randint(1, 12))
            head = template.getvalue().replace(b"YYYY:MM", month)
            data = head[:-2] + rng.randbytes(size).replace(b"\xff", b"\xfe") + head[-2:]
        if number % 500 == 0:
            (roll := folder / f"roll{number // 500}").mkdir(parents=True)
        (roll / f"IMG_{number:07}.jpg").write_bytes(data)
    os.sync()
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


def processor_seconds() -> float:
    """Used so far by the processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(script: str, *arguments: object) -> Cost:
    os.sync()
    command = ["sh", "-c", script, LIBRARIAN, *map(str, arguments)]
    began, peak, used = time.perf_counter(), 0.0, processor_seconds()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            peak = max(peak, resident_megabytes(process.pid))
            try:
                process.wait(0.1)
            except subprocess.TimeoutExpired:
                continue
    if process.returncode:
        sys.exit(f"failed: {script}")
    return Cost(time.perf_counter() - began, peak, processor_seconds() - used)


def row(what: str, ours: Cost, peer: str, theirs: Cost) -> None:
    ratio = ours.seconds / theirs.seconds
    said = f"{ratio:.2f} x the time" if ratio > 0.5 else f"{1 / ratio:.1f} x as fast"
    figures = f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB"
    print(f"| {what} | {figures} | {peer}: {theirs.seconds:.2f} s | {said} |", flush=True)


def hash_all(drive: Path) -> Cost:
    """Also warms the cache, so call it just before whatever reads the drive."""
    return measure('find "$1" -type f -print0 | xargs -0 -P2 -n100 b3sum --num-threads 1', drive)


def classify(drive: Path, out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    hash_all(drive)
    return measure('"$0" archive classify "$1" "$2" --json', drive, out)


def compare_copy(label: str, drive: Path, out: Path) -> None:
    mirror = out.with_name("mirror")
    hash_all(drive)
    rsync = measure('rsync -a "$1" "$2" && sync', drive, mirror)
    hash_all(drive)
    row(f"Copy {label}", measure('"$0" archive copy "$1" --json', out), "`rsync -a`, `sync`", rsync)
    shutil.rmtree(mirror)


def compare_takeout(scratch: Path, files: int) -> None:
    zips = make_takeout(scratch / f"takeout-{files}", files)
    out, unpacked = scratch / "out", scratch / "unpacked"
    import_ = '"$0" archive import "$1" "$2" --json'
    unzip = 'for part in "$3"/*.zip; do unzip -q "$part" -d "$1" || exit; done'
    costs, stored = [], []
    for script, source in ((import_, zips), (f"{unzip}; {import_}", unpacked)):
        shutil.rmtree(out, ignore_errors=True)
        shutil.rmtree(unpacked, ignore_errors=True)
        costs.append(measure(script, source, out, zips))
        stored.append(set(out.glob("2*/*/*")))
    if stored[0] != stored[1] or len(stored[0]) != files // 2 * 2:
        sys.exit("failed: the zips and the unpacked files were not filed alike")
    label, peer = f"Import a Takeout of {files:,} files", "`unzip`, then import"
    row(label, costs[0], peer, costs[1])
    ours, theirs = (Cost(cost.processor_seconds, cost.megabytes) for cost in costs)
    row("The same, in processor time", ours, peer, theirs)
    shutil.rmtree(out)
    shutil.rmtree(unpacked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder for the drives, which are reused")
    parser.add_argument("--small", type=int, default=120_465, help="files of 8 KB")
    parser.add_argument("--large", type=int, default=3000, help="files of 3 MB")
    parser.add_argument("--peer-sample", type=int, default=5000, help="files for ExifTool")
    parser.add_argument("--scale", action="store_true", help="also ten times the small files")
    parser.add_argument("--takeout", type=int, help="measure only a Takeout of this many files")
    given = parser.parse_args()
    out = given.scratch / "out"
    print("| Work | Ours | Beside | Ratio |\n|---|---|---|---|")
    if given.takeout:
        compare_takeout(given.scratch, given.takeout)
        return

    drive = make_drive(given.scratch / f"large-{given.large}", given.large, 3_000_000)
    label = f"{given.large:,} x 3 MB"
    row(f"Classify {label}", classify(drive, out), "`b3sum`", hash_all(drive))
    compare_copy(label, drive, out)

    # ExifTool's time is linear in the files, and it would take many minutes for all of them.
    sample = make_drive(given.scratch / f"small-{given.peer_sample}", given.peer_sample, 8000)
    hash_all(sample)
    exiftool = measure('exiftool -q -fast -r -DateTimeOriginal "$1"', sample)
    scaled = Cost(exiftool.seconds * given.small / given.peer_sample, 0)
    drive = make_drive(given.scratch / f"small-{given.small}", given.small, 8000)
    label, once = f"{given.small:,} x 8 KB", classify(drive, out)
    row(f"Classify {label}", once, f"`exiftool -fast`, scaled from {given.peer_sample:,}", scaled)
    again = measure('"$0" archive classify "$1" "$2" --json', drive, out)
    row("Classify them again, with nothing new", again, "the first time", once)
    compare_copy(label, drive, out)

    if given.scale:
        drive = make_drive(given.scratch / f"small-{10 * given.small}", 10 * given.small, 8000)
        row(f"Classify {10 * given.small:,} x 8 KB", classify(drive, out), "a tenth of it", once)
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
