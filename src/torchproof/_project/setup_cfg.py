"""setuptools' setup.cfg."""

import configparser

from torchproof._errors import InputError
from torchproof._project.document import Document
from torchproof._project.optional import choose_sets, name_package, python_hint
from torchproof._project.pip_files import logical_lines
from torchproof._project.requirement import add_index, add_requirement


def read_setup_cfg(document: Document) -> bool:
    # False where the file leaves its dependencies to another.
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(document.text)
    except configparser.Error as error:
        cause = f"not a valid setup.cfg: {' '.join(error.message.split())[:200]}"
        raise InputError(cause, where=document.path, remedy="Correct that line.") from None
    options = {key.replace("-", "_"): value for key, value in _section(parser, "options").items()}
    python_hint(document, document.find("python_requires"), options.get("python_requires", ""))
    for url in _values(options.get("dependency_links", "")):
        add_index(document, document.find(url), url, links=True)
    main = _values(options.get("install_requires", ""))
    extras = {k: _values(v) for k, v in _section(parser, "options.extras_require").items()}
    own_name = _section(parser, "metadata").get("name", "")
    name_package(document, own_name, _section(parser, "metadata").get("version", ""))
    chosen = choose_sets(document, main, extras, {}, own_name=own_name)
    for key, requirements in {"install_requires": main, **chosen}.items():
        for text in requirements:
            if not text.startswith(f"{own_name}["):
                _add(document, key.split()[-1], text)
    return "install_requires" in options or bool(chosen)


def _section(parser: configparser.RawConfigParser, name: str) -> dict[str, str]:
    return dict(parser.items(name)) if parser.has_section(name) else {}


def _values(text: str) -> list[str]:
    """An option's values, one a line; on a single line setuptools splits at semicolons."""
    one_line = "\n" not in text and not any(quote in text for quote in "'\"")
    return [value for _, value in logical_lines(text.replace(";", "\n") if one_line else text)]


def _add(document: Document, key: str, text: str) -> None:
    line = document.find(key, text, text=text)
    if text.startswith("file:") and not text.startswith("file:/"):
        for name in text.removeprefix("file:").split(","):
            document.follow.include(document.path.parent / name.strip(), line, document.role)
    else:
        add_requirement(document, line, text)
