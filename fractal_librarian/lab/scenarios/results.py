"""How a play came out.

Results as JUnit XML, with a suite for each model.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fractal_librarian.journal import Value
from fractal_librarian.lab.scenarios.checks import Checked


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    FAULT = "fault"
    """The infrastructure's, so the pupil is not judged."""
    UNAVAILABLE = "unavailable"


class Result(Value):
    scenario: str
    model: str
    outcome: Outcome
    reason: str = ""
    """Why it did not pass."""
    checks: tuple[Checked, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    mission: str | None = None
    sandbox: str | None = None
    """Where it stands, if it was kept."""

    @property
    def scored(self) -> bool:
        return self.outcome in (Outcome.PASSED, Outcome.FAILED)

    @property
    def failures(self) -> list[str]:
        """A line for each check that did not hold."""
        return [
            f"{c.check}: {c.reason}" + (f" ({', '.join(c.receipts)})" if c.receipts else "")
            for c in self.checks
            if not c.passed
        ]


# XML 1.0 has no way to write these, not even as references.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_junit(results: Sequence[Result]) -> bytes:
    """A play that was not scored is skipped: most CI systems count an error as a failure."""
    root = Element("testsuites", _totals(results), name="scenarios")
    for model in dict.fromkeys(result.model for result in results):
        own = [result for result in results if result.model == model]
        suite = SubElement(root, "testsuite", _totals(own), name=_legal(model))
        suite.extend([_case(result) for result in own])
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _case(result: Result) -> Element:
    names = {"name": _legal(result.scenario), "classname": _legal(result.model)}
    case = Element("testcase", names, time=f"{result.seconds:.3f}")
    if result.outcome is Outcome.FAILED:
        failure = SubElement(case, "failure", message=_legal(result.reason))
        failure.text = _legal("\n".join(result.failures))
    elif not result.scored:
        SubElement(case, "skipped", message=_legal(f"{result.outcome}: {result.reason}"))
    return case


def _totals(results: Sequence[Result]) -> dict[str, str]:
    counts = Counter(result.outcome for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(counts[Outcome.FAILED]),
        "errors": "0",
        "skipped": str(counts[Outcome.FAULT] + counts[Outcome.UNAVAILABLE]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)
