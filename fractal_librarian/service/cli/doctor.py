"""`librarian doctor`."""

from fractal_librarian.base.text import indented
from fractal_librarian.service.cli.output import AsJson, Exit, print_json, say_document
from fractal_librarian.service.doctor.checks import DoctorFinding, DoctorVerdict, run_checks
from fractal_librarian.service.settings import home


def doctor(*, as_json: AsJson = False) -> Exit:
    """Check this installation and suggest fixes. Exits with 1 on a failure, not on a warning."""
    findings = []
    for finding in run_checks(home()):
        findings.append(finding)
        if not as_json:
            _show(finding)
    ok = all(finding.verdict is not DoctorVerdict.FAILURE for finding in findings)
    if as_json:
        print_json({"ok": ok, "findings": [finding.as_json() for finding in findings]})
    return Exit.DONE if ok else Exit.FAILED


def _show(finding: DoctorFinding) -> None:
    label = f"{finding.verdict:9}{finding.check:13}"
    text = f"{finding.found}\nTo fix: {finding.fix}" if finding.fix else finding.found
    say_document(label + indented(text, len(label)))
