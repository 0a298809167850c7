"""A setup.py whose requirements can be read without running it."""

import re
from collections.abc import Iterator
from pathlib import Path

from torchproof._model.setup_script import read_setup_script
from torchproof._model.spelling import name_of
from torchproof._project.document import Document
from torchproof._project.optional import choose_sets, name_package, python_hint
from torchproof._project.requirement import add_index, add_requirement, checked_marker
from torchproof._resolve.source.build_needs import listed
from torchproof._system.files import read_text


def read_setup_py(document: Document) -> bool:
    # False where only running it would tell.
    script = read_setup_script(document.text)
    given = script.arguments
    name, version, pythons = (
        str(given.get(key) or "") for key in ("name", "version", "python_requires")
    )
    name_package(document, name, version)
    extras = given.get("extras_require")
    extras = (
        {str(key): listed(value) for key, value in extras.items()}
        if isinstance(extras, dict)
        else {}
    )
    if not script.settles("install_requires") or (
        (document.extras or script.marked) and not script.settles("extras_require")
    ):
        return False
    python_hint(document, line := document.find("python_requires"), pythons)
    if not script.settles("python_requires"):
        document.project.notes.append(line.note("not read, since it is computed"))
    for url in listed(given.get("dependency_links")):
        add_index(document, document.find(url), url, links=True)
    main = [*listed(given.get("install_requires")), *_with_markers(document, extras, "")]
    named = {key.partition(":")[0] for key in extras} - {""}
    offered = {extra: list(_with_markers(document, extras, extra)) for extra in named}
    for texts in [main, *choose_sets(document, main, offered, {}, own_name=name).values()]:
        for text in texts:
            if name_of(text) != name_of(name):
                add_requirement(document, document.find(text.partition(";")[0], text=text), text)
    return True


def shares_with_setup_cfg(folder: Path) -> bool:
    """Whether each of the two files holds a part of the needs, which only setuptools can join."""
    script, settings = folder / "setup.py", folder / "setup.cfg"
    if not (script.is_file() and settings.is_file()):
        return False
    said = read_setup_script(read_text(script))
    keys = {"install_requires", "extras_require", "python_requires"}
    in_script = not said.whole or keys & {*said.arguments, *said.computed}
    in_settings = re.search(r"(?m)^install[_-]requires|^\[options\.extras", read_text(settings))
    return bool(in_script and in_settings)


def _with_markers(document: Document, extras: dict[str, list[str]], extra: str) -> Iterator[str]:
    """An extra's requirements. setuptools takes a marker in its key, as "gpu:os_name=='nt'"."""
    for key, texts in extras.items():
        name, _, marker = key.partition(":")
        marker = checked_marker(document, document.find(key, text=key), marker)
        for text in texts if name == extra else ():
            plain, _, own = text.partition(";")
            yield (
                f"{plain} ; ({own}) and ({marker})"
                if own and marker
                else f"{text} ; {marker}"
                if marker
                else text
            )
