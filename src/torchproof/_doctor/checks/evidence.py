"""Lines of evidence that several checks give."""

from collections.abc import Iterable, Iterator, Sequence

from torchproof._doctor.linking.loader import Loader
from torchproof._doctor.linking.search import Library
from torchproof._doctor.observations import last_line
from torchproof._doctor.replay import Unbound
from torchproof._doctor.subject import Subject

_NAMED = 3


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more


def whereabouts(subject: Subject, loader: Loader, library: Library) -> str:
    confirmed = "; seen mapped in the process" if loader.is_mapped(library) else ""
    return f"{subject.describe(library.path)} (found through {library.route}{confirmed})"


def lacking(subject: Subject, unbound: Sequence[Unbound]) -> Iterator[str]:
    """A line for each pair of libraries; the symbol that the real loader named comes first."""
    error = subject.imported.error
    pairs: dict[tuple[Library, Library | None], list[str]] = {}
    for each in sorted(unbound, key=lambda each: each.reference.symbol not in error):
        pairs.setdefault((each.requester, each.provider), []).append(each.reference.symbol)
    for (requester, provider), symbols in list(pairs.items())[:_NAMED]:
        holder = f"the loaded {provider.path.name} lacks" if provider else "nothing provides"
        yield f"{requester.path.name} needs {some(symbols)}, which {holder}"


def import_outcome(subject: Subject) -> str:
    if error := subject.imported.error:
        return f"import torch fails: {last_line(error)}"
    return "import torch gives no error"
