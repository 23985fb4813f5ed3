"""Classifies a call as verify, mutate or neutral. Start reading at `calls.py`."""

from fractal_librarian.evals.trace.classify.calls import ClassifiedCall, classify, veto_marks
from fractal_librarian.evals.trace.classify.table import DEFAULT_TABLE, ToolTable

__all__ = ["DEFAULT_TABLE", "ClassifiedCall", "ToolTable", "classify", "veto_marks"]
