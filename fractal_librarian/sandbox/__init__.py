"""Runs programs in a kernel sandbox that enforces what a lease allows."""

from fractal_librarian.sandbox.mechanisms import (
    Confinement,
    ConfinementError,
    Mechanism,
    SandboxSupport,
    probe,
    wrap,
)

__all__ = ["Confinement", "ConfinementError", "Mechanism", "SandboxSupport", "probe", "wrap"]
