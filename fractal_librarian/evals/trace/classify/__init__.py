"""Whether a call verifies, mutates or does neither."""

from fractal_librarian.evals.trace.classify.calls import Classed, bearing, classify
from fractal_librarian.evals.trace.classify.table import DEFAULT, Table

__all__ = ["DEFAULT", "Classed", "Table", "bearing", "classify"]
