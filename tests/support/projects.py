"""Dependency files written for a test, and what torchproof makes of them offline."""

from textwrap import dedent

from torchproof._model.platform import PLATFORM_NAMES
from torchproof._model.wheels import Target
from torchproof._project.drafting import draft_for
from torchproof._project.reading import read_project
from torchproof._project.wishes import wishes_of


def write(folder, text, name="deps"):
    """The default name tells nothing of the format."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dedent(text).lstrip("\n").encode())
    return path


def draft_of(path, os="linux", python="3.11", **options):
    return draft_for(read_project([path]), Target(python, PLATFORM_NAMES[os]), **options)


def wishes(path, os="linux", python="3.11"):
    return wishes_of(read_project([path]), Target(python, PLATFORM_NAMES[os]))


def required(draft, role="require"):
    return [want.requirement for want in draft.wants if want.role == role]


def mentions(lines, *words):
    """Whether one line holds all the words."""
    return any(all(word in line for word in words) for line in lines)
