"""`librarian doctor`."""

from dataclasses import asdict

from fractal_librarian.service.cli.output import AsJson, Exit, indented, print_json, say_document
from fractal_librarian.service.doctor.checks import Finding, Verdict, examine
from fractal_librarian.service.settings import home


def doctor(*, as_json: AsJson = False) -> Exit:
    """Check this installation, and say how to mend it. Only a failure makes the status 1."""
    findings = []
    for finding in examine(home()):
        findings.append(finding)
        if not as_json:
            _show(finding)
    ok = all(finding.verdict is not Verdict.FAILURE for finding in findings)
    if as_json:
        print_json({"ok": ok, "findings": [asdict(finding) for finding in findings]})
    return Exit.DONE if ok else Exit.FAILED


def _show(finding: Finding) -> None:
    label = f"{finding.verdict:9}{finding.check:13}"
    text = f"{finding.found}\nTo mend: {finding.mend}" if finding.mend else finding.found
    say_document(label + indented(text, len(label)))
