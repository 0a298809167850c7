"""`lock --from` against a local index."""

import pytest

from support.cli import PYTHON, torchproof
from support.local_index import LocalIndex
from support.projects import mentions, write
from support.wheels import torch_wheel, wheel
from torchproof._model.config import Config, Mirrors, Request
from torchproof._model.platform import host_platform
from torchproof._project.reading import mirrors_for

LINUX, WINDOWS = "manylinux1_x86_64", "win_amd64"


def tag(python, platform):
    short = "cp" + python.replace(".", "")
    return f"{short}-{short}-{platform}"


@pytest.fixture
def stocked(index):
    for python in {"3.9", PYTHON}:
        index.add(
            torch_wheel("2.5.1", cuda="11.7", tag=tag(python, LINUX)),
            torch_wheel("2.6.0", cuda="12.1", tag=tag(python, LINUX)),
            torch_wheel("2.6.0", tag=tag(python, WINDOWS)),
        )
    index.add(
        wheel("torchvision", "0.20.1", requires=["torch==2.5.1"]),
        wheel("torchvision", "0.21.0", requires=["torch==2.6.0"]),
        wheel("old", "1.0", tag=tag("3.9", LINUX)),
        wheel("app", "1.0", requires=["six>=1.16", "torch<2.6"]),
        wheel("posix", "1.0", tag=f"py3-none-{LINUX}"),
        wheel("server", "1.0", requires=["posix"]),
        *(wheel("six", version) for version in ("1.11.0", "1.16.0", "2.0")),
    )
    return index


def lock(folder, text, *flags, code=0, os="linux"):
    path = write(folder, text)
    flags = ("--from", path.name, "--os", os, "--output", "out", "--json", *flags)
    return torchproof("lock", *flags, cwd=folder, code=code)


def test_other_pins_decide_python_and_torch_and_check_works_offline(stocked, tmp_path):
    [cell] = lock(tmp_path, "torch\ntorchvision\napp\nold==1.0").json["cells"]
    assert cell["id"] == "py3.9-torch2.5.1-cu117-linux-x86_64-pypi"
    assert cell["packages"]["torchvision"] == "0.20.1"
    stocked.stop()
    lock(tmp_path, "Old == 1.0  # why\r\napp\r\ntorch\r\ntorchvision", "--check")
    lock(tmp_path, "torch\ntorchvision\napp", "--check", code=1)


def test_a_linux_export_on_windows_is_partial_and_says_why(stocked, tmp_path):
    export = """
        cudatoolkit=11.8.0=h6a678d5_0
        libgcc-ng=9.3.0=h5101ec6_17
        python=3.9.0=h0371630_2
        pytorch=2.6.0=py3.9_cuda11.8_0
        server=1.0=py_0
        six=1.16.0=py_0
    """
    reply = lock(tmp_path, export, os="windows", code=1).json
    [cell] = reply["cells"]
    assert (cell["partial"], cell["packages"]) == (True, {"six": "1.16.0", "torch": "2.6.0"})
    assert mentions(reply["notes"], "deps:5", "server", "posix")
    assert mentions(reply["notes"], "deps:4", "CUDA 11.8", "CPU", "--source pytorch")
    assert mentions(reply["notes"], "deps:2", "libgcc-ng", "dropped")


def test_an_exported_pin_gives_way_within_its_series(stocked, tmp_path):
    reply = lock(tmp_path, "app=1.0=py_0\npytorch=2.5.1=py3.9_0\nsix=1.11.0=py_0").json
    assert reply["cells"][0]["packages"]["six"] == "1.16.0"
    assert mentions(reply["notes"], "deps:3", "loosened", "app")


def test_a_written_pin_does_not(stocked, tmp_path):
    ran = lock(tmp_path, "app==1.0\ntorch==2.5.1\nsix==1.11.0", "--python", "3.9", code=1)
    assert ran.json["cells"] == []
    assert "deps:3: six==1.11.0" in ran.stderr


def test_flags_win_with_a_note(stocked, tmp_path):
    text = "dependencies: [python=3.8, pip: [torch==2.6.0+cu118]]"
    reply = lock(tmp_path, text, "--source", "pypi", "--python", "3.9").json
    assert reply["cells"][0]["id"] == "py3.9-torch2.6.0-cu121-linux-x86_64-pypi"
    assert mentions(reply["notes"], "python=3.8", "wins")
    assert mentions(reply["notes"], "PyTorch index", "wins")


def test_a_torch_that_the_os_never_had_makes_the_lock_partial(stocked, tmp_path):
    reply = lock(tmp_path, "torch==2.5.1\ntorchvision==0.20.1", os="windows", code=1).json
    assert reply["cells"][0]["packages"] == {"torch": "2.6.0", "torchvision": "0.21.0"}
    assert mentions(reply["notes"], "deps:1", "torch 2.6.0 is locked instead")


def test_a_torch_that_never_existed_is_refused(stocked, tmp_path):
    assert "has no torch 2.5.9" in lock(tmp_path, "torch==2.5.9", code=2).stderr


def test_a_local_tag_picks_one_variant_of_the_pytorch_index(stocked, tmp_path):
    for variant, cuda in (("cu118", "11.8"), ("cu121", "12.1")):
        built = torch_wheel(f"2.6.0+{variant}", cuda=cuda, tag=tag("3.9", LINUX))
        stocked.add(built, folder=f"whl/{variant}")
    write(tmp_path, "torch==2.6.0+cu118\nsix")
    config = (
        f'matrix = {{from = ["deps"], os = "linux"}}\nindexes.pytorch = "{stocked.pytorch_url}"'
    )
    write(tmp_path, config, "torchproof.toml")
    [cell] = torchproof("lock", "--json", cwd=tmp_path, code=0).json["cells"]
    assert cell["id"] == "py3.9-torch2.6.0-cu118-linux-x86_64-pytorch"


def test_a_files_index_adds_packages_and_shadows_none(stocked, tmp_path):
    with LocalIndex() as private:
        private.credentials = "me:hunter2"
        private.add(wheel("inhouse", "1.0"), wheel("six", "99"))
        url = private.url.replace("://", "://me:hunter2@")
        ran = lock(tmp_path, f"--extra-index-url {url}\ntorch==2.6.0\ninhouse\nsix")
    assert ran.json["cells"][0]["packages"] == {"inhouse": "1.0", "six": "2.0", "torch": "2.6.0"}
    written = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert not mentions([ran.output, *written], "hunter2")


def test_an_unreachable_pytorch_index_is_no_verdict(stocked, tmp_path):
    stocked.fail("^/whl", 403)
    write(tmp_path, "torch==2.6.0+cu118")
    config = f'matrix.from = ["deps"]\nindexes.pytorch = "{stocked.pytorch_url}"'
    write(tmp_path, config, "torchproof.toml")
    assert "--source pypi" in torchproof("lock", cwd=tmp_path, code=3).stderr


@pytest.mark.parametrize(
    ("named", "configured", "expected"),
    [
        ("https://example.org/pytorch-wheels/cu118", None, "https://example.org/pytorch-wheels"),
        ("https://example.org/whl/cpu/", "https://mine.example", "https://mine.example"),
        ("https://download.pytorch.org/whl/cu118", None, None),
    ],
)
def test_a_mirror_of_the_pytorch_index_that_a_file_names(tmp_path, named, configured, expected):
    request = Request(host_platform(), from_files=(write(tmp_path, f"-i {named}\ntorch"),))
    config = Config(tmp_path, tmp_path, tmp_path, (request,), mirrors=Mirrors(pytorch=configured))
    assert mirrors_for(config).pytorch == expected


def test_a_loosened_pin_goes_to_the_nearest_release(stocked, tmp_path):
    text = "torch==2.5.1\nsix==1.11.0\napp @ file:///build/app_1608060000000/work\n"
    (cell,) = lock(tmp_path, text).json["cells"]
    assert cell["packages"]["six"] == "1.16.0"


def test_a_persons_own_companion_pin_stays(stocked, tmp_path):
    stocked.add(wheel("torchvision", "0.2.1", requires=["torch"]))
    answer = lock(tmp_path, "torch==2.5.1\ntorchvision==0.2.1\n").json
    assert answer["cells"][0]["packages"]["torchvision"] == "0.2.1"
    assert mentions(answer["notes"], "your torchvision==0.2.1 overrides")


def test_a_companion_pin_that_conflicts_is_offered_its_own_torch(stocked, tmp_path):
    said = lock(tmp_path, "torch==2.6.0\ntorchvision==0.20.1\n", code=1).stderr
    assert "torchvision==0.21.0 in place of torchvision==0.20.1; or torch 2.5.1." in said


def test_a_way_out_is_offered_only_if_it_locks(stocked, tmp_path):
    stocked.add(wheel("needy", "1", requires=["nowhere"]))
    assert "These resolve" not in lock(tmp_path, "torch\nneedy==1\n", code=1).stderr


def test_a_conda_namespace_or_metapackage_leaves_the_lock_whole(stocked, tmp_path):
    stocked.add(
        wheel("ray", "2.9.0", requires=["six; extra == 'tune'"]), wheel("zope-event", "5.0")
    )
    names = ["pytorch=2.5.1", "backports=1.0", "ray-tune=2.9.0", "zope=1.0", "zope.event=5.0"]
    text = "dependencies:\n" + "".join(f"  - {name}\n" for name in names)
    (cell,) = lock(tmp_path, text, "--source", "pypi").json["cells"]
    assert set(cell["packages"]) == {"torch", "ray", "six", "zope-event"}


def test_old_pins_are_told_once_and_not_stored(stocked, tmp_path):
    stocked.add(wheel("six", "3.0"), wheel("app", "2.0"), uploaded="2025-01-01")
    assert mentions(lock(tmp_path, "torch\napp==1.0\n").json["notes"], "six 3.0", "--prove")
    assert not any("--prove" in path.read_text() for path in (tmp_path / "out").glob("*.txt"))
