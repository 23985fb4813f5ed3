"""Has the kernel hold a program to what a lease allows."""

from fractal_librarian.sandbox.mechanisms import (
    Confinement,
    Level,
    Mechanism,
    Unconfinable,
    probe,
    wrap,
)

__all__ = ["Confinement", "Level", "Mechanism", "Unconfinable", "probe", "wrap"]
