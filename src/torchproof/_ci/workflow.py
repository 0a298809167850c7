"""Writes the scheduled workflow, and a starting config where a project has none."""

import contextlib
import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

import jinja2
import msgspec
from packaging.direct_url import DirectUrl, DirectUrlValidationError

from torchproof._ci.history import BRANCH, CarriedFiles
from torchproof._config.load import holds_config, load_config
from torchproof._errors import InputError
from torchproof._pick.shipped import shipped_cells
from torchproof._project.init import write_starting_config
from torchproof._system.files import read_text, refuse_foreign, relative, write_atomic
from torchproof._system.redact import hide_secrets, without_credentials

WORKFLOW = Path(".github", "workflows", "torchproof.yml")


@dataclass(frozen=True)
class Written:
    paths: list[Path]
    source: str | None


def write_workflow(config_paths: Sequence[Path], files: Sequence[Path]) -> Written:
    root = _repository_root()
    _refuse_edited(root / WORKFLOW)
    paths = config_paths or [_default_config()]
    source = install_source(root)
    text = format_workflow([relative(path, root) for path in paths], source)
    written = []
    if len(paths) == 1 and (files or not paths[0].exists()):
        written.append(
            write_starting_config(paths[0] if config_paths else None, files, shipped_cells)
        )
    CarriedFiles([load_config(path) for path in paths], root)  # refuses what a runner couldn't use
    write_atomic(root / WORKFLOW, text)
    return Written([*written, Path(relative(root / WORKFLOW, Path.cwd()))], source)


def _repository_root() -> Path:
    # GitHub looks for workflows only there.
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def _default_config() -> Path:
    own, pyproject = Path("torchproof.toml"), Path("pyproject.toml")
    return pyproject if not own.exists() and holds_config(pyproject) else own


def format_workflow(configs: Sequence[str], source: str | None) -> str:
    for text in (*configs, source or ""):
        if "${{" in text or not text.isprintable():
            remedy = "Use a name with no `${{` and no control character."
            raise InputError(f"a workflow can't hold {text!r} as plain text", remedy=remedy)
    # Other delimiters, since GitHub's expressions use Jinja's own.
    jinja = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    template = resources.files(__package__).joinpath("workflow.yml.jinja").read_text("utf-8")
    body = jinja.from_string(template).render(
        flags=shlex.join(f"--config={config}" for config in configs),
        source=source and json.dumps(_source_expression(source), ensure_ascii=False),
        branch=BRANCH,
    )
    return _signature(body) + "\n" + body


def _refuse_edited(path: Path) -> None:
    body = read_text(path).partition("\n")[2] if path.is_file() else ""
    refuse_foreign(path, _signature(body), "Move it away to get a new one.")


def _signature(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"# Written by `torchproof init --ci github`, which replaces it until edited ({digest})."


def _source_expression(source: str) -> str:
    return "${{ vars.TORCHPROOF_SOURCE || '" + source.replace("'", "''") + "' }}"


def install_source(repository: Path) -> str | None:
    """An argument for `pip install`, or None if this copy came from where no runner can reach."""
    if _is_torchproof(repository / "pyproject.toml"):
        return "."
    with contextlib.suppress(metadata.PackageNotFoundError):
        return source_of(metadata.distribution("torchproof").read_text("direct_url.json") or "")
    return None


def source_of(direct_url: str) -> str | None:
    try:
        origin = DirectUrl.from_dict(msgspec.json.decode(direct_url, type=dict))
    except (msgspec.DecodeError, DirectUrlValidationError):
        return None
    url = without_credentials(origin.url)
    if not url.startswith("https://") or hide_secrets(url) != url:
        return None
    if origin.vcs_info:
        url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
    hashes = (origin.archive_info and origin.archive_info.hashes) or {}
    options = {"sha256": hashes.get("sha256"), "subdirectory": origin.subdirectory}
    fragment = "&".join(f"{key}={value}" for key, value in options.items() if value)
    return f"{url}#{fragment}" if fragment else url


def _is_torchproof(pyproject: Path) -> bool:
    if not pyproject.is_file():
        return False
    try:
        return bool(msgspec.toml.decode(read_text(pyproject))["project"]["name"] == "torchproof")
    except (msgspec.DecodeError, LookupError, TypeError):
        return False
