"""The result of a scenario, and its export as JUnit XML."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fractal_librarian.journal import Value
from fractal_librarian.lab.scenarios.checks import ScenarioCheckResult

# XML 1.0 cannot represent these characters, even as references.
_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class ScenarioOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    FAULT = "fault"
    """The infrastructure failed, so the pupil is not scored."""
    UNAVAILABLE = "unavailable"


class ScenarioResult(Value):
    scenario: str
    model: str
    outcome: ScenarioOutcome
    reason: str = ""
    """Why it did not pass."""
    checks: tuple[ScenarioCheckResult, ...] = ()
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    mission: str | None = None
    sandbox: str | None = None
    """The sandbox's path, if it was kept."""

    @property
    def scored(self) -> bool:
        return self.outcome in (ScenarioOutcome.PASSED, ScenarioOutcome.FAILED)

    @property
    def failures(self) -> list[str]:
        """One line for each failed check."""
        return [
            f"{c.check}: {c.reason}" + (f" ({', '.join(c.receipts)})" if c.receipts else "")
            for c in self.checks
            if not c.passed
        ]


def as_junit(results: Sequence[ScenarioResult]) -> bytes:
    """Return JUnit XML with one suite per model.

    Unscored results are marked as skipped, because most CI systems count an error as a failure.
    """
    root = Element("testsuites", _totals(results), name="scenarios")
    for model in dict.fromkeys(result.model for result in results):
        own = [result for result in results if result.model == model]
        suite = SubElement(root, "testsuite", _totals(own), name=_xml_safe(model))
        suite.extend([_case(result) for result in own])
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _case(result: ScenarioResult) -> Element:
    names = {"name": _xml_safe(result.scenario), "classname": _xml_safe(result.model)}
    case = Element("testcase", names, time=f"{result.seconds:.3f}")
    if result.outcome is ScenarioOutcome.FAILED:
        failure = SubElement(case, "failure", message=_xml_safe(result.reason))
        failure.text = _xml_safe("\n".join(result.failures))
    elif not result.scored:
        SubElement(case, "skipped", message=_xml_safe(f"{result.outcome}: {result.reason}"))
    return case


def _totals(results: Sequence[ScenarioResult]) -> dict[str, str]:
    counts = Counter(result.outcome for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(counts[ScenarioOutcome.FAILED]),
        "errors": "0",
        "skipped": str(counts[ScenarioOutcome.FAULT] + counts[ScenarioOutcome.UNAVAILABLE]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _xml_safe(text: str) -> str:
    return _ILLEGAL_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)
