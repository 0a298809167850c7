"""One text for all the ways of writing the same dependencies."""

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_version

from torchproof._project.entries import Project
from torchproof._system.redact import without_credentials


def canonical_text(project: Project) -> str:
    rows: list[tuple[object, ...]] = [
        *(
            (w.role, w.name, w.extras, _range(w.specifier), w.marker, w.url, w.exported, w.built)
            for w in project.wants
        ),
        *(("wheel-python", want.python) for want in project.wants if want.python),
        *(("conda", s.name, s.version, s.build, s.marker, s.exported) for s in project.conda),
        *(("unlockable", entry.name, entry.target, entry.marker) for entry in project.unlockable),
        *(("python", _range(hint.specifier)) for hint in project.pythons),
        *((hint.kind, hint.url, hint.variant, hint.marker) for hint in project.indexes),
    ]
    return without_credentials("\n".join(sorted({" ".join(map(str, row)) for row in rows})))


def _range(specifier: str) -> str:
    """`>=1.0` is `>=1`, but the zeros of `~=1.0` and of `==1.0.*` count."""
    clauses = {
        str(clause)
        if clause.operator in ("~=", "===") or clause.version.endswith("*")
        else clause.operator + canonicalize_version(clause.version)
        for clause in SpecifierSet(specifier)
    }
    return ",".join(sorted(clauses))
