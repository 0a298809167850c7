"""Checks a solver's answer against the channel's own records, without installing it."""

from collections.abc import Iterator, Sequence

from rattler import MatchSpec, PackageRecord

from torchproof._errors import ToolError
from torchproof._index.conda_records import pin_of
from torchproof._model.lock import CondaPin
from torchproof._resolve.conda.question import Question, Records


def verify(pins: Sequence[CondaPin], question: Question) -> Records:
    """The records of these pins. The view holds only files of the cell's platform and variant."""
    records, faults = {}, []
    for pin in pins:
        listed = [record for record in question.view.named(pin.name) if pin_of(record) == pin]
        if not listed:
            faults.append(f"{pin.filename} is not a file for this cell, or has another hash")
        elif pin.name in records:
            faults.append(f"{pin.name} is locked twice")
        else:
            records[pin.name] = listed[0]
    faults += _unmet(records, question)
    if faults:
        raise ToolError(
            "conda-lock's answer failed verification:\n" + "\n".join(f"  {f}" for f in faults[:5]),
            remedy="Update your conda, mamba or micromamba, then retry.",
        )
    return records


def installed(records: Records, question: Question) -> dict[str, PackageRecord]:
    """With the system's virtual packages, which dependencies name like any other."""
    found: dict[str, PackageRecord] = dict(records)
    for virtual in question.system.virtual_packages():
        found[virtual.name.normalized] = PackageRecord(
            virtual.name, str(virtual.version), virtual.build_string, 0, question.view.subdir
        )
    return found


def _unmet(records: Records, question: Question) -> Iterator[str]:
    rules = [("you want", ask.spec, ask.installs) for ask in question.asks]
    for record in records.values():
        rules += [(f"{record.file_name} needs", MatchSpec(s), True) for s in record.depends]
        rules += [(f"{record.file_name} allows", MatchSpec(s), False) for s in record.constrains]
    present = installed(records, question)
    for who, spec, needed in rules:
        have = present.get(spec.name.normalized)
        if have is None and needed and not spec.condition:
            yield f"{who} {spec}, which is missing"
        elif have is not None and not spec.matches(have) and not spec.condition:
            yield f"{who} {spec}, not {have.version}"
