"""The text of the scheduled workflow."""

import hashlib
import json
import os
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from torchproof._ci.history import BRANCH
from torchproof._errors import InputError
from torchproof._system.files import read_text, shown

WORKFLOW = Path(".github", "workflows", "torchproof.yml")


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


def check_replaceable(path: Path) -> None:
    if not os.path.lexists(path):
        return
    first, _, body = read_text(path).partition("\n")
    if first != _signature(body):
        cause = "it was edited, or torchproof didn't write it; it is left as it is"
        raise InputError(cause, where=shown(path), remedy="Move it away to get a new one.")


def _signature(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"# Written by `torchproof init --ci github`, which replaces it until edited ({digest})."


def _source_expression(source: str) -> str:
    return "${{ vars.TORCHPROOF_SOURCE || '" + source.replace("'", "''") + "' }}"
