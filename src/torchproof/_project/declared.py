"""The ranges of Python and torch that a project declares, and the cells that they exclude."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._knowledge.companions import companion_version, paired_packages
from torchproof._model.cell import Absent, Answer, Cell
from torchproof._model.config import OwnProject
from torchproof._model.wheels import Target
from torchproof._project.entries import Line, Project
from torchproof._project.packages import declared_state
from torchproof._project.ranges import without_local_tags
from torchproof._project.reading import canonical_text, read_package
from torchproof._project.wishes import allows_minor, applying


def within_declared(
    answer: Answer, project_for: Callable[[str], Project], *, bounded: bool
) -> Answer:
    """Without `bounded`, only the range of Pythons counts."""
    cells, absent = [], list(answer.absent)
    for cell in answer.cells:
        if line := next(_excluding(project_for(cell.python), cell, bounded), None):
            what = f"torch {cell.torch} on Python {cell.python}"
            reason = f"the project excludes {what}: {line.note('')}"
            # It says nothing of which builds exist.
            absent.append(
                Absent(
                    cell.python,
                    cell.torch,
                    cell.variant,
                    cell.os,
                    cell.arch,
                    cell.source,
                    reason,
                    certain=False,
                )
            )
        else:
            cells.append(cell)
    return Answer(tuple(cells), tuple(absent))


def declared_torch(project: Project, target: Target) -> str:
    wants = (w for w in applying(project.wants, target) if w.firm and w.name == "torch")
    return str(SpecifierSet(",".join(without_local_tags(want.specifier) for want in wants)))


def describe_ranges(own: OwnProject) -> str:
    """What a plan depends on. Another change of its dependencies must not move `latest`."""
    project, known = read_package(own.folder, own.extras)
    if not known:
        return declared_state(own.folder, own.extras)
    wants = [want for want in project.wants if want.name in ("torch", *paired_packages())]
    return canonical_text(replace(project, wants=wants, unlockable=[]))


def _excluding(project: Project, cell: Cell, bounded: bool) -> Iterator[Line]:
    for hint in project.pythons:
        if hint.firm and not allows_minor(hint.specifier, cell.python):
            yield hint.line
    for want in applying(project.wants, Target(cell.python, cell.platform)) if bounded else ():
        allowed = SpecifierSet(without_local_tags(want.specifier))
        release = cell.torch if want.name == "torch" else None
        release = (
            companion_version(want.name, cell.torch) if want.name in paired_packages() else release
        )
        if want.firm and release and not allowed.contains(release, prereleases=True):
            yield want.line


def goes_with(package: str, specifier: str, torch: Version) -> bool:
    if paired := companion_version(package, str(torch)):
        return paired in SpecifierSet(specifier)
    return all(clause.operator in (">", ">=", "!=") for clause in SpecifierSet(specifier))
