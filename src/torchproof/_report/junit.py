"""A run as JUnit XML: a suite for each cell, and a case for each probe."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from torchproof._model.result import FAILURES, CellResult, ProbeResult, Run
from torchproof._report.legend import DEFECT
from torchproof._system.files import refuse_foreign

_HEAD = b'<?xml version="1.0" encoding="utf-8"?>\n<!-- Written by torchproof. -->\n'
_TAGS = {"skipped": "skipped", "error": "error", **dict.fromkeys(FAILURES, "failure")}
# XML 1.0 can't hold these, even as character references.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def remove_old_junit(path: Path) -> None:
    # Done before a run, so that one which breaks off leaves no earlier passes behind.
    refuse_foreign(path, _HEAD.decode(), "Give --junit another file name.")
    path.unlink(missing_ok=True)


def format_junit(run: Run, shortfalls: Mapping[str, str]) -> bytes:
    # `shortfalls` say, by cell id, what the exit policy finds lacking.
    root = Element("testsuites", name="torchproof")
    root.extend([_suite(result, run, shortfalls.get(result.id, "")) for result in run.cells])
    _count(root)
    for element in root.iter():
        element.text = element.text and _legible(element.text)
        element.attrib = {key: _legible(value) for key, value in element.attrib.items()}
    indent(root)
    return _HEAD + tostring(root, encoding="unicode").encode() + b"\n"


def _suite(result: CellResult, run: Run, shortfall: str) -> Element:
    suite = Element("testsuite", name=result.id, timestamp=f"{run.started:%Y-%m-%dT%H:%M:%S}")
    properties = SubElement(suite, "properties")
    facts = {"verdict": result.verdict, "evidence": result.evidence, "host": run.host.system}
    for name, value in {**facts, "lock_digest": result.lock_digest}.items():
        SubElement(properties, "property", name=name, value=value or "")
    for probe in (*result.probes, *_own_case(result, run, shortfall)):
        case = SubElement(suite, "testcase", classname=result.id, name=probe.label)
        case.set("time", f"{probe.seconds:.3f}")
        if tag := _TAGS.get(probe.outcome):
            # JUnit has no other tag that is neither a pass nor a failure.
            kind = DEFECT.label if probe.defect else probe.outcome
            SubElement(case, tag, type=kind, message=probe.reason).text = probe.log
    if result.findings:
        SubElement(suite, "system-out").text = "\n".join(_findings(result))
    _count(suite)
    return suite


def _own_case(result: CellResult, run: Run, shortfall: str) -> Sequence[ProbeResult]:
    """One more case, where the probes alone would make the cell look better than it is."""
    if result.cell.platform != run.host.platform:
        return [ProbeResult("cell", "skipped", 0, f"untested: needs {result.cell.platform}")]
    if result.verdict == "untested":  # also a cell with no lock, which no policy sees
        shortfall = result.note or shortfall
    if result.omitted and not shortfall:
        return [
            ProbeResult("cell", "skipped", 0, f"its lock is partial: {'; '.join(result.omitted)}")
        ]
    if not shortfall or any(probe.outcome == "error" for probe in result.probes):
        return []
    label = "untested: " if result.verdict == "untested" else ""
    return [ProbeResult("cell", "error", 0, label + shortfall)]


def _findings(result: CellResult) -> Iterator[str]:
    for finding in result.findings:
        yield from (f"{finding.id}: {finding.summary}", finding.evidence, finding.remedy, "")


def _count(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(list(element.iter(tag)))))
    seconds = sum(float(case.attrib["time"]) for case in element.iter("testcase"))
    element.set("time", f"{seconds:.3f}")


def _legible(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
