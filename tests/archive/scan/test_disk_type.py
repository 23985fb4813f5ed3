import json
import os

import pytest

from fractal_librarian.archive import disk, isolation
from fractal_librarian.archive.scan import readers
from tests.archive.drives import Job, fill, jpeg


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("ata1/sda", True),
        ("ata1/sda/sda1", True),
        ("virtual/dm-0", True),
        ("ata2/sdb", False),
        ("virtio1/vda", False),
        ("scsi/sdc", False),
        ("nowhere", False),
    ],
)
def test_only_a_real_disk_that_says_so_spins(tmp_path, device, expected):
    attributes = {
        "ata1/sda/queue/rotational": b"1\n",
        "ata1/sda/sda1/partition": b"1\n",
        "ata2/sdb/queue/rotational": b"0\n",
        "virtio1/vda/queue/rotational": b"1\n",
        "scsi/sdc/queue/rotational": b"1\n",
        "scsi/sdc/device/vendor": b"QEMU    \n",
    }
    fill(tmp_path, attributes)
    (tmp_path / "virtual/dm-0/slaves").mkdir(parents=True)
    (tmp_path / "virtual/dm-0/slaves/sda1").symlink_to(tmp_path / "ata1/sda/sda1")
    number = tmp_path.stat().st_dev
    (tmp_path / f"{os.major(number)}:{os.minor(number)}").symlink_to(tmp_path / device)
    folder = os.open(tmp_path, os.O_RDONLY)
    try:
        assert disk.is_hard_disk(folder, tmp_path) is expected
    finally:
        os.close(folder)


def test_a_spinning_disk_is_read_in_order_by_one_reader(tmp_path, monkeypatch):
    launch, launched = isolation.Worker, []
    monkeypatch.setattr(isolation, "Worker", lambda work: launched.append(work) or launch(work))
    monkeypatch.setattr(disk, "is_hard_disk", lambda descriptor: True)
    files = {f"{n // 20}/{n:03}.jpg": jpeg(salt=n) for n in range(readers.MAX_IN_PROCESS + 1)}
    job = Job.of(tmp_path, files)
    job.classify()
    log = job.audit("observations.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["path"] for line in log] == list(files)
    assert len(launched) == 1
