"""Detects a spinning disk, which parallel reads would slow down."""

import os
from contextlib import suppress
from pathlib import Path

_DEVICES = Path("/sys/dev/block")
# Virtual disks say that they spin, whatever is beneath them.
_VIRTUAL_BUSES = ("/virtio", "/vbd-", "/VMBUS")
_VIRTUAL_MAKERS = ("QEMU", "VMware", "VBOX", "Msft", "Google")


def spins(descriptor: int) -> bool:
    """False if the system does not say, as for a network share or anywhere but on Linux."""
    number = os.fstat(descriptor).st_dev
    return _spins(_DEVICES / f"{os.major(number)}:{os.minor(number)}")


def _spins(link: Path) -> bool:
    device = link.resolve()
    if _attribute(device / "partition"):
        device = device.parent
    if beneath := list(device.glob("slaves/*")):  # RAID, LVM or encryption.
        return any(map(_spins, beneath))
    return (
        _attribute(device / "queue/rotational") == "1"
        and not any(bus in str(device) for bus in _VIRTUAL_BUSES)
        and not _attribute(device / "device/vendor").startswith(_VIRTUAL_MAKERS)
    )


def _attribute(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
