"""Pins against what an index holds."""

from datetime import date

import pytest

from support.projects import draft_of, mentions, required, write
from torchproof._model.cell import Cell
from torchproof._model.platform import PLATFORM_NAMES
from torchproof._model.wheels import DistFile, Target
from torchproof._project.fitting import apply_limits, fit_to_cell, fit_to_index
from torchproof._project.relaxing import settle
from torchproof._project.releases import Releases
from torchproof._resolve.problem import ConflictError, Needs

LINUX, WINDOWS = "cp311-cp311-manylinux1_x86_64.whl", "cp311-cp311-win_amd64.whl"
FILES = {
    "fast-1.0.tar.gz": "2019-01-01",
    "fast-1.0-cp37-cp37m-manylinux1_x86_64.whl": "2019-01-01",
    f"fast-1.2-{LINUX}": "2020-01-01",
    f"fast-1.3-{WINDOWS}": "2021-01-01",
    f"fast-2.0-{LINUX}": "2022-01-01",
    "pure-1.0.tar.gz": "2019-01-01",
    "pure-2.0-py3-none-any.whl": "2020-01-01",
    f"opencv_python-4.5.1.48-{LINUX}": "2021-01-01",
    f"opencv_python-4.5.2.52-{LINUX}": "2021-01-01",
    f"posix-1.0-{LINUX}": "2020-01-01",
    f"torchvision-0.16.2-{LINUX}": "2023-12-01",
}


def lookup_for(target, as_of=None):
    def lookup(name):
        own = [f for f in FILES if f.startswith(f"{name.replace('-', '_')}-")]
        return Releases([DistFile(f, "", uploaded=FILES[f]) for f in own], target, as_of)

    return lookup


def fitted(folder, text, os="linux", as_of=None):
    platform = PLATFORM_NAMES[os]
    target, draft = Target("3.11", platform), draft_of(write(folder, text), os)
    lookup = lookup_for(target, as_of)
    cell = Cell("3.11", "2.1.2", "cu121", platform.os, platform.arch, "pypi")
    fit_to_cell(draft, cell, lookup, dated=as_of is not None)
    fit_to_index(draft, target, lookup)
    return draft


@pytest.mark.parametrize(
    ("text", "os", "expected"),
    [
        ("fast==1.0", "linux", "fast==1.2"),
        ("fast==1.1", "linux", "fast==1.2"),
        ("fast==1.2", "windows", "fast==1.3"),
        ("fast==2.0", "windows", "fast==1.3"),
        ("dependencies: [opencv=4.5.1]", "linux", "opencv-python==4.5.1.48"),
        ("torchvision==0.15.2+cu118", "linux", "torchvision==0.16.2"),
    ],
)
def test_a_pin_moves_to_the_nearest_with_a_note(tmp_path, text, os, expected):
    draft = fitted(tmp_path, text, os)
    assert required(draft) == [expected]
    assert mentions(draft.notes, "deps:1", f"moved to {expected.partition('==')[2]}")


@pytest.mark.parametrize("text", ["fast==1.2", "fast>=1", "pure==1.0", "fast==99", "fast>=3"])
def test_what_fits_stays_and_so_does_what_the_resolver_should_refuse(tmp_path, text):
    draft = fitted(tmp_path, text)
    assert (required(draft), draft.notes, draft.omitted) == ([text], [], [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("posix", "no build for Python 3.11 on windows"),
        ("unknown", "no such package"),
        ("torchvision", "--source pytorch"),
        ("dependencies: [pure=7.4]", "may be another project"),
        (f"https://example.org/fast-1.2-{LINUX}", "not for Python 3.11 on windows"),
        (f"https://example.org/cu110/fast-1.3-{WINDOWS}", "is for cu110"),
    ],
)
def test_what_cannot_be_had_is_omitted(tmp_path, text, reason):
    draft = fitted(tmp_path, text, "windows")
    assert required(draft) == []
    assert mentions(draft.omitted, "deps:1", reason)


def test_a_module_of_python_is_no_omission(tmp_path):
    draft = fitted(tmp_path, "os\ndataclasses==0.8")
    assert (required(draft), draft.omitted, len(draft.notes)) == ([], [], 2)


def test_condas_build_folder_dates_the_version(tmp_path):
    draft = fitted(tmp_path, "fast @ file:///croot/fast_1590000000000/work")
    assert required(draft) == ["fast==1.2"]
    assert mentions(draft.notes, "read as 1.2", "2020-05-20")


def test_a_pin_moves_only_among_the_releases_of_the_date(tmp_path):
    draft = fitted(tmp_path, "fast==1.2", "windows", as_of=date(2020, 6, 1))
    assert required(draft) == []
    assert mentions(draft.omitted, "fast==1.2")


def test_only_an_exported_pin_gives_way_to_a_limit_of_torch(tmp_path):
    cell = Cell("3.11", "2.3.0", "cpu", "windows", "x86_64", "pypi")
    for text, expected in (("numpy=2.0.1=py311_0", "numpy<2"), ("numpy==2.0.1", "numpy==2.0.1")):
        draft = draft_of(write(tmp_path, text), "windows")
        apply_limits(draft, cell)
        assert required(draft) == [expected]


def settled(draft, culprit):
    """With a resolver that refuses, and blames nothing else, while `culprit` is asked for."""

    def attempt(needs):
        if culprit in needs.requirements:
            raise ConflictError("refused", packages=(culprit.partition("=")[0],))
        return needs.requirements

    return settle(draft, Needs(), attempt, lookup_for(Target("3.11", PLATFORM_NAMES["linux"])))


def test_a_source_that_does_not_build_is_omitted(tmp_path):
    draft = fitted(tmp_path, "pure==1.0\nfast")
    assert settled(draft, "pure==1.0") == ("fast",)
    assert mentions(draft.omitted, "deps:1", 'pip install "pure==1.0"')


def test_a_release_that_the_resolver_cannot_use_gives_way(tmp_path):
    assert settled(fitted(tmp_path, "fast==1.2"), "fast==1.2") == ("fast==1.2.*",)
    with pytest.raises(ConflictError, match="deps:1: fast==99"):
        settled(fitted(tmp_path, "fast==99"), "fast==99")
