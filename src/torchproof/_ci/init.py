"""Writes the scheduled workflow for a project, and a starting config where it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchproof._ci.github import WORKFLOW, check_replaceable, format_workflow
from torchproof._ci.history import Records
from torchproof._ci.source import install_source
from torchproof._config.load import holds_config, load_config
from torchproof._project.init import write_starting_config
from torchproof._system.files import relative, write_atomic


@dataclass(frozen=True)
class Written:
    paths: list[Path]
    source: str | None


def write_workflow(config_paths: Sequence[Path], files: Sequence[Path]) -> Written:
    root = _repository_root()
    check_replaceable(root / WORKFLOW)
    paths = config_paths or [_default_config()]
    source = install_source(root)
    text = format_workflow([relative(path, root) for path in paths], source)
    written = []
    if len(paths) == 1 and (files or not paths[0].exists()):
        written.append(write_starting_config(paths[0] if config_paths else None, files))
    Records([load_config(path) for path in paths], root)  # refuses what a runner couldn't use
    write_atomic(root / WORKFLOW, text)
    return Written([*written, Path(relative(root / WORKFLOW, Path.cwd()))], source)


def _repository_root() -> Path:
    """GitHub looks for workflows only there."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def _default_config() -> Path:
    own, pyproject = Path("torchproof.toml"), Path("pyproject.toml")
    return pyproject if not own.exists() and holds_config(pyproject) else own
