"""What `audit` says of locks that are written out here, and what it admits it could not check."""

from urllib.parse import quote

import pytest
import tomlkit

from support.cli import torchproof
from support.wheels import torch_wheel
from torchproof._audit.audit import audit
from torchproof._audit.checks import Machine
from torchproof._errors import InputError
from torchproof._knowledge.pypi_builds import pypi_build
from torchproof._model.platform import LINUX, MACOS, WINDOWS

X86 = "cp311-cp311-manylinux_2_28_x86_64"
A100 = Machine({"A100": "8.0"}, "580")


@pytest.fixture
def lock(tmp_path, index):
    """Writes a pylock.toml of pins such as "torch==2.5.1+cu118". The index starts with no file."""

    def write(*pins, tag=X86, python="==3.11.*", root=index.root):
        packages = []
        for name, version in (pin.split("==") for pin in pins):
            folder = f"whl/{version.partition('+')[2]}" if "+" in version else "simple"
            file = (
                f"{name.replace('-', '_')}-{version}-{tag if 'torch' in name else 'py3-none-any'}"
            )
            wheels = [{"url": f"{root}/{folder}/{quote(file)}.whl", "hashes": {}}]
            packages.append({"name": name, "version": version, "wheels": wheels})
        content = {"lock-version": "1.0", "requires-python": python, "packages": packages}
        (tmp_path / "pylock.toml").write_text(tomlkit.dumps(content))
        return tmp_path / "pylock.toml"

    return write


def libraries(torch):
    return [need for need in pypi_build(torch, LINUX).requires if "[" not in need and "==" in need]


def ids(path, machine=A100, platform=LINUX):
    return [found.id for found in audit(path, [platform], None, machine).findings]


def test_shipped_facts_stand_in_for_a_wheel_that_cant_be_read(lock):
    pins = [pin for pin in libraries("2.5.1") if "cudnn" not in pin]
    result = audit(lock("torch==2.5.1", *pins), [LINUX], None, A100)
    (found,) = result.findings
    assert "could not be read" in found.evidence
    (added,) = tomlkit.parse(found.lines)["project"]["dependencies"]
    assert added.startswith("nvidia-cudnn-cu12==9.1.0.70; sys_platform == 'linux' and")


def test_the_wheel_itself_outranks_the_shipped_facts(lock, index):
    index.add(torch_wheel("2.5.1", tag=X86))
    assert ids(lock("torch==2.5.1")) == []


def test_libraries_of_another_cuda_dont_count(lock, index):
    wanted = "nvidia-cublas-cu11==11.11.3.6"
    index.add(torch_wheel("2.5.1+cu118", tag=X86, requires=[wanted]), folder="whl/cu118")
    (found,) = audit(lock("torch==2.5.1+cu118", *libraries("2.5.1")), [LINUX], None, A100).findings
    assert (found.id, wanted in found.lines) == ("missing-library", True)


def test_cuda_13s_libraries_come_as_extras(lock):
    path = lock("torch==2.11.0", "cuda-toolkit==13.0.2", *libraries("2.11.0"))
    (found,) = audit(path, [LINUX], None, A100).findings
    assert "cuda-toolkit[cublas,cudart," in found.lines


def test_an_unknown_release_is_read_and_if_it_cant_be_that_is_no_pass(lock, index):
    path = lock("torch==9.0.0")
    ran = torchproof("audit", path, "--os", "linux", "--gpu", "T4", "--driver", "535", code=3)
    assert "Not checked" in ran.stdout
    assert "No fault found" not in ran.stdout
    header = {"torch/include/ATen/cuda/CUDAConfig.h": "#define NVCC_FLAGS_EXTRA sm_90"}
    index.add(torch_wheel("9.0.0", tag=X86, cuda="13.0", files=header))
    assert ids(path, Machine({"T4": "7.5"}, "535")) == ["gpu-arch-unsupported", "driver-too-old"]


@pytest.mark.parametrize(
    ("torch", "companion", "fits"),
    [
        ("2.5.1+cpu", "torchvision==0.20.1+cpu", True),
        ("2.5.1+cpu", "torchvision==0.21.0+cpu", False),
        ("2.5.1+cpu", "torchvision==0.2.0", False),  # it accepts any torch
        ("2.8.0+cpu", "torchaudio==2.11.0+cpu", False),  # and so does this
        ("2.13.0+cpu", "torchaudio==2.11.0+cpu", True),
        ("2.13.0+cpu", "torchvision==0.26.0+cpu", False),
        ("2.5.1+cu121", "torchvision==0.20.1", True),  # PyPI's is for CUDA 12.4
        ("2.5.1+cu121", "torchaudio==2.5.1", False),
        ("2.5.1+cu121", "torchvision==0.20.1+cpu", False),
    ],
)
def test_companions(lock, torch, companion, fits):
    path = lock(f"torch=={torch}", companion, *libraries("2.5.1"))
    assert ids(path, Machine()) == ([] if fits else ["extension-abi"])


def test_a_pair_that_is_not_recorded_is_not_passed(lock):
    result = audit(lock("torch==2.5.1+cpu", "torchvision==9.0.0+cpu"), [LINUX], None, Machine())
    assert any("that pair is not recorded" in text for text in result.not_checked)


def test_the_other_limits(lock):
    assert ids(lock("torch==2.1.2+cu121")) == ["missing-package"]
    result = audit(lock("torch==2.1.2+cu121", "setuptools==75.0"), [LINUX], None, A100)
    assert result.findings == ()
    assert any("require setuptools<70" in note for note in result.notes)


def test_a_move_to_another_release_names_its_pythons(lock):
    path = lock("torch==1.7.1+cu110", tag="cp38-cp38-linux_x86_64", python=">=3.7")
    (found,) = audit(path, [LINUX], None, Machine({"H100": "9.0"})).findings
    project = tomlkit.parse(found.lines)["project"]
    assert project == {"requires-python": ">=3.8,<3.12", "dependencies": ["torch==2.0.1"]}


def test_where_no_build_suits_there_are_no_lines(lock):
    machine = Machine({"RTX 5090": "12.0", "K40": "3.5"})
    findings = audit(lock("torch==2.0.1+cu118"), [LINUX], None, machine).findings
    assert [(found.lines, "No known build" in found.remedy) for found in findings] == [
        ("", True)
    ] * 2


def test_windows_takes_the_linux_builds_architectures_and_says_so(lock):
    path = lock("torch==2.8.0+cu128", tag="cp311-cp311-win_amd64")
    (found,) = audit(path, [WINDOWS], None, Machine({"GTX 1080": "6.1"})).findings
    assert "listed from the Linux build's scripts, not measured" in found.evidence
    assert "whl/cu126" in found.lines


def test_a_platform_with_no_wheel_is_a_fault_only_where_it_was_named(lock):
    path = lock("torch==2.5.1+cpu")
    assert ids(path, platform=MACOS) == ["no-matching-wheel"]
    result = audit(path, [], None, Machine())
    assert result.findings == ()
    assert result.notes[0].startswith("windows-x86_64 and macos-arm64, Python 3.11: the lock can't")


def test_a_lock_with_no_torch_says_so(lock):
    result = audit(lock("six==1.16.0"), [], None, A100)
    assert (result.examined, result.findings) == ((), ())
    assert "the lock installs no torch" in result.not_checked[0]


def test_bad_input(lock, tmp_path):
    with pytest.raises(InputError, match=r"not for Python 3\.9"):
        audit(lock("torch==2.5.1"), [], "3.9", A100)
    (tmp_path / "requirements.txt").write_text("torch\n")
    assert "is no uv.lock" in torchproof("audit", tmp_path / "requirements.txt", code=2).stderr


def test_the_printed_lines_keep_a_mirror_and_hide_its_password(lock, index):
    root = index.root.replace("//", "//me:s3cr3t-w0rd@")
    ran = torchproof("audit", lock("torch==2.5.1+cpu", root=root), "--gpu", "A100", code=1)
    assert f'url = "{index.root}/whl/cu118"' in ran.stdout
    assert "s3cr3t" not in ran.output


def test_a_limit_between_two_other_packages(lock):
    path = lock("torch==2.7.1+cpu", "numpy==2.1.0", "pandas==2.0.3")
    (found,) = audit(path, [LINUX], None, Machine()).findings
    assert (found.id, "pandas" in found.summary) == ("numpy-abi", True)
    assert "numpy<2" in found.lines
    assert ids(lock("torch==2.7.1+cpu", "numpy==2.1.0", "pandas==2.2.3"), Machine()) == []


def test_a_library_of_another_major_version_is_missing(lock):
    pins = [pin.replace("cudnn-cu12==9.", "cudnn-cu12==8.") for pin in libraries("2.5.1")]
    (found,) = audit(lock("torch==2.5.1", *pins), [LINUX], None, A100).findings
    assert "another major version" in found.evidence
    assert "nvidia-cudnn-cu12==9.1.0.70" in found.lines
