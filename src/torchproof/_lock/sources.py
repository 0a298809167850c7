"""Does all that needs the network to lock: joins the planner, the lockers and the project."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchproof._catalog.catalog import Catalog
from torchproof._catalog.planner import Planner
from torchproof._errors import InputError, NetworkError
from torchproof._index import net
from torchproof._index.index import Index, pypi_index, pytorch_index
from torchproof._model.cell import Answer
from torchproof._model.config import Config, LockerName, Mirrors, Request
from torchproof._model.lock import Lock
from torchproof._model.wheels import Target, file_version
from torchproof._project.cell_notes import note_cell
from torchproof._project.chooser import Chooser
from torchproof._project.drafting import draft_for
from torchproof._project.entries import place_of_note
from torchproof._project.fitting import apply_limits, fit_to_cell, fit_to_index
from torchproof._project.reading import canonical_text, read_project
from torchproof._project.relaxing import note_outcome, settle
from torchproof._project.releases import Indexes, expanded
from torchproof._project.wishes import wishes_of
from torchproof._resolve.advice import Adviser
from torchproof._resolve.finder import Release
from torchproof._resolve.problem import ConflictError, Locker, LockJob, Problem, Solution
from torchproof._resolve.uv import UvLocker
from torchproof._resolve.wheel_lock import WheelLocking


class Sources:
    def __init__(self, config: Config, *, as_of: date | None = None, refresh: bool = False) -> None:
        self._mirrors, self._refresh = mirrors_for(config), refresh
        self._catalog = Catalog(self._mirrors, refresh=refresh, dated=as_of is not None)
        self._index = pypi_index(config.mirrors, refresh=refresh)
        self._uv = UvLocker(config.mirrors, refresh=refresh)
        self.planner = Planner(self._catalog, as_of=as_of, name=config.name)

    def answer(self, request: Request) -> Answer:
        if not request.from_files:
            return self.planner.answer(request)
        return answer(request, self.planner, self._uv.solve, self._index)

    def lock_request(self, job: LockJob, request: Request) -> Lock:
        """As `lock`, with the request's own files, and with advice after a conflict."""
        _refuse_repositories(job.needs.requirements)
        tried = [job]

        def lock(attempt: LockJob) -> Lock:
            tried.append(attempt)
            return self.lock(attempt)

        try:
            if not request.from_files:
                return lock(job)
            return lock_with_files(job, request, lock, self._index)
        except ConflictError as conflict:
            cell = job.cell
            if cell.source == "conda-forge":  # its solver gives advice of its own
                raise
            offers = self._catalog.offers(cell.source, cell.platform, cell.python, cell.variant)
            releases = [offer.torch for offer in offers if not offer.file.yanked]
            raise Adviser(tried[-1], self._uv, self._index).advise(conflict, releases) from None

    def lock(self, job: LockJob) -> Lock:
        """A verified lock. Raises ConflictError where there is none."""
        if job.cell.source == "conda-forge":
            from torchproof._resolve.conda.cell import lock_conda

            lock = lock_conda(job, self._mirrors, self._lock_on_top_of_conda)
            locker: LockerName = "conda-lock"
        else:
            locker = job.locker or "uv"
            locking = WheelLocking(job, self._locker(locker), self._index, self._torch(job), {})
            lock = locking.lock()
        return replace(lock, locker=locker, as_of=str(job.as_of or ""))

    @staticmethod
    def refuse_loss_to_an_outage(old: Lock, new: Lock) -> None:
        """A server that is down must not turn a lock into one that lacks that server's files."""
        reasons = canonicalize_name("\n".join(new.omitted))
        for pin in old.pins:
            if pin.url.startswith("http") and pin.name not in new.packages and pin.name in reasons:
                try:
                    net.request(pin.url, lambda _: None)
                except net.RefusedError:
                    continue  # the server is there, and the file is gone
                except NetworkError as error:
                    remedy = f"Retry later, or delete the lock to have one without {pin.name}."
                    raise NetworkError(error.cause, where=error.where, remedy=remedy) from None

    def _lock_on_top_of_conda(self, job: LockJob, provided: Mapping[str, str]) -> Lock:
        readable = {name: text for name, text in provided.items() if _is_version(text)}
        return WheelLocking(
            replace(job, limits=False), self._uv, self._index, None, readable
        ).lock()

    def _locker(self, name: LockerName) -> Locker:
        if name == "conda-lock":
            remedy = 'Use it with source = "conda-forge"; wheels are locked by uv or pip-tools.'
            raise InputError("conda-lock locks only conda cells", remedy=remedy)
        if name == "uv":
            return self._uv
        from torchproof._resolve.pip_tools import PipToolsLocker

        return PipToolsLocker(self._mirrors)

    def _torch(self, job: LockJob) -> Release:
        cell = job.cell
        file = Planner(self._catalog, as_of=job.as_of).torch_file(cell)
        version = file and file_version(file)
        if not file or not version:
            when = f"on {job.as_of}" if job.as_of else "any more"
            raise ConflictError(
                f"the index has no {cell.variant} wheel of torch {cell.torch} for this cell {when}",
                packages=("torch",),
                remedy="Plan again with `torchproof lock --upgrade`.",
            )
        if cell.source == "pypi":
            return Release("torch", version, (file,), self._index)
        index = pytorch_index(self._mirrors, cell.variant, refresh=self._refresh)
        return Release("torch", version, (file,), index, by_address=True)


def _refuse_repositories(requirements: Iterable[str]) -> None:
    for requirement in map(Requirement, requirements):
        if (requirement.url or "").startswith(("git+", "hg+", "svn+", "bzr+")):
            raise InputError(
                f"{requirement.name} comes from a repository, which has no hash to lock",
                remedy="Name a release or a wheel's address, or install it after the lock.",
            )


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def describe_inputs(request: Request) -> str:
    """What the files mean, the same however they are written. Needs no network."""
    return canonical_text(read_project(request.from_files))


def mirrors_for(config: Config) -> Mirrors:
    """The config's mirrors, and where it has none of the PyTorch index, one that a file names."""
    if config.mirrors.pytorch:
        return config.mirrors
    files = dict.fromkeys(request.from_files for request in config.requests if request.from_files)
    hints = (hint for paths in files for hint in read_project(paths).indexes)
    named = (expanded(h.url) for h in hints if h.kind == "pytorch" and ".pytorch.org" not in h.url)
    return replace(config.mirrors, pytorch=next(named, None))


def answer(
    request: Request, planner: Planner, solve: Callable[[Problem], Solution], index: Index
) -> Answer:
    """The cells that a request stands for; what it leaves out comes from its files."""
    project = read_project(request.from_files)
    indexes = Indexes(project, index, planner.as_of)
    return Chooser(project, request, planner, solve, indexes).answer()


def lock_with_files(
    job: LockJob, request: Request, lock: Callable[[LockJob], Lock], index: Index
) -> Lock:
    cell, project = job.cell, read_project(request.from_files)
    target, indexes = Target(cell.python, cell.platform), Indexes(project, index, job.as_of)
    draft = draft_for(project, target, conda_cell=cell.source == "conda-forge")
    lookup = indexes.lookup(target)
    fit_to_cell(draft, cell, lookup, dated=job.as_of is not None)
    indexes.connect(draft, target)
    fit_to_index(draft, target, lookup)
    if job.limits:
        apply_limits(draft, cell)
    locked = settle(draft, job.needs, lambda needs: lock(replace(job, needs=needs)), lookup)
    note_outcome(draft, locked.packages)
    draft.notes.sort(key=place_of_note)
    note_cell(draft, project, wishes_of(project, target), request, cell)
    return replace(
        locked,
        notes=tuple(dict.fromkeys([*draft.notes, *locked.notes])),
        omitted=tuple(dict.fromkeys([*draft.omitted, *locked.omitted])),
    )
