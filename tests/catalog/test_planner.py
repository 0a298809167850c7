from datetime import date
from pathlib import Path

import pytest

from support.cli import PYTHON
from support.wheels import torch_wheel
from torchproof._errors import NetworkError, ToolError
from torchproof._lock.sources import Sources
from torchproof._model.config import Config, Mirrors, Request
from torchproof._model.platform import LINUX, MACOS, WINDOWS

CP38, CP311 = "cp38-cp38-manylinux1_x86_64", "cp311-cp311-manylinux_2_28_x86_64"


@pytest.fixture
def ask(index):
    index.add(torch_wheel("1.7.1", cuda="10.2", tag=CP38), uploaded="2020-12-10")
    for version in ("2.0.0", "2.0.1"):
        index.add(torch_wheel(version, cuda="11.7", tag=CP38), uploaded="2023-05-08")
        index.add(torch_wheel(version, cuda="11.7", tag=CP311), uploaded="2023-05-08")
    index.add(torch_wheel("2.0.2", cuda="11.7", tag=CP311), uploaded="2023-06-01", yanked=True)
    index.add(torch_wheel("2.5.1", cuda="12.4", tag=CP311), uploaded="2024-10-29")
    index.add(torch_wheel("2.5.1", tag="cp311-cp311-win_amd64"), uploaded="2024-10-29")
    index.add(torch_wheel("2.6.0rc1", cuda="12.4", tag=CP311), uploaded="2024-12-01")

    def ask(torch, python="3.11", platform=LINUX, as_of=None, **more):
        config = Config(Path(), Path(), Path(), (), mirrors=Mirrors(pytorch=index.pytorch_url))
        answer = Sources(config, as_of=as_of).answer(Request(platform, python, torch, **more))
        return [f"{c.torch}+{c.variant}" for c in answer.cells], [a.reason for a in answer.absent]

    return ask


def test_the_variant_is_read_from_each_wheel(ask):
    assert ask("2.5.1") == (["2.5.1+cu124"], [])
    assert ask("2.5.1", platform=WINDOWS) == (["2.5.1+cpu"], [])


def test_a_range_gives_the_newest_patch_of_each_minor(ask):
    cells, absent = ask(">=1.0")
    assert cells == ["2.5.1+cu124", "2.0.1+cu117"]
    assert absent == [
        "PyPI has no torch 1.7.1 for Python 3.11 on linux-x86_64; nearest: Python 3.8, "
        "or torch 2.0.0"
    ]


def test_a_yanked_file_counts_only_when_pinned(ask):
    assert ask("==2.0.*")[0] == ["2.0.1+cu117"]
    assert ask("2.0.2")[0] == ["2.0.2+cu117"]


def test_latest_says_when_it_settles_for_an_older_release(ask):
    assert ask("latest") == (["2.5.1+cu124"], [])
    cells, (reason,) = ask("latest", "3.8")
    assert cells == ["2.0.1+cu117"]
    assert "no torch 2.5.1 for Python 3.8" in reason


def test_a_date_hides_later_releases(ask):
    assert ask("latest", "3.8", as_of=date(2023, 5, 7))[0] == ["1.7.1+cu102"]
    assert ask("latest", "3.8", as_of=date(2023, 5, 8))[0] == ["2.0.1+cu117"]


def test_a_date_is_refused_where_the_index_gives_none(ask, index):
    index.html_only = True
    with pytest.raises(ToolError, match="no upload times"):
        ask("latest", as_of=date(2021, 1, 1))


@pytest.mark.skipif(PYTHON == "3.8", reason="this Python has a build")
def test_with_no_python_the_newest_that_has_a_build_is_taken(ask):
    assert ask("1.7.1", None)[0] == ["1.7.1+cu102"]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"torch": "2.1.9"}, "no torch 2.1.9; nearest: 2.0.1 or 2.5.1"),
        ({"torch": "1.7.0"}, "nearest: 1.7.1; for Python 3.11 on linux-x86_64: 2.0.0"),
        ({"torch": ">=9"}, "no torch that matches >=9"),
        ({"torch": "2.5.1", "cuda": "cu118"}, 'as cu124, not cu118; source = "pytorch"'),
        ({"torch": "2.5.1", "platform": MACOS}, "nearest: linux-x86_64, or windows-x86_64"),
    ],
)
def test_no_build_is_told_with_the_nearest(ask, request_, reason):
    cells, (told,) = ask(**request_)
    assert cells == []
    assert reason in told


def test_the_pytorch_index_gives_each_variant_and_no_strays(ask, index):
    tag = "cp311-cp311-linux_x86_64"
    for local in ("cpu", "cu118", "cu121", "rocm5.6"):
        index.add(torch_wheel(f"2.0.1+{local}", tag=tag), folder=f"whl/{local}")
    index.add(torch_wheel("2.0.1+cu117.with.pypi.cudnn", tag=tag), folder="whl/cu117_pypi_cudnn")
    index.add(torch_wheel("2.5.1", tag=tag), folder="whl/cu124")  # a CPU build in a CUDA folder
    assert ask("2.0.1", source="pytorch")[0] == ["2.0.1+cpu", "2.0.1+cu118", "2.0.1+cu121"]
    assert ask("2.0.1", source="pytorch", cuda="cu118")[0] == ["2.0.1+cu118"]
    assert ask("2.5.1", source="pytorch", cuda="cu124")[0] == []
    # Its own upload times are not release dates, so PyPI's are used.
    assert ask("latest", source="pytorch", cuda="cpu", as_of=date(2024, 1, 1))[0] == ["2.0.1+cpu"]


def test_a_wheel_that_pip_refuses_is_no_build(ask, index):
    broken = torch_wheel("2.4.0", tag="cp311-cp311-win_amd64")
    broken.content = broken.content.replace(b".dist-info/", b".dist.info/")
    index.add(broken)
    cells, (reason,) = ask("2.4.0", platform=WINDOWS)
    assert cells == []
    assert reason.endswith("is one that pip refuses; nearest: 2.5.1")


@pytest.mark.parametrize("status", [403, 404])
def test_an_index_with_no_torch_page_is_a_failure_and_not_an_absence(ask, index, status):
    index.fail(".", status)
    for source in ("pypi", "pytorch"):
        with pytest.raises(NetworkError):
            ask("2.5.1", source=source)


def test_a_mirror_with_only_the_variants_pages_can_say_that_one_is_missing(ask, index):
    index.add(torch_wheel("2.0.1+cpu", tag=CP311), folder="whl/cpu")
    index.fail("^/whl/(torch/)?$", 404)
    cells, (reason,) = ask("2.0.1", source="pytorch", cuda="cu118")
    assert cells == []
    assert "not cu118" in reason
    with pytest.raises(NetworkError, match="name the variants"):
        ask("2.0.1", source="pytorch")
