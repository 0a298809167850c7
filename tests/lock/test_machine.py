"""`lock --gpu`, `--driver` and `--glibc` keep to what one machine can run."""

import pytest

from support.wheels import torch_wheel, wheel

RELEASES = {
    "1.13.1": ("11.7", "0.14.1", 17),
    "2.1.0": ("12.1", "0.16.0", 17),
    "2.7.1": ("12.6", "0.22.1", 28),
    "2.8.0": ("12.8", "0.23.0", 28),
}


@pytest.fixture
def lock(project, index):
    for torch, (cuda, vision, glibc) in RELEASES.items():
        index.add(torch_wheel(torch, cuda=cuda, tag=f"py3-none-manylinux_2_{glibc}_x86_64"))
        index.add(wheel("torchvision", vision, requires=[f"torch=={torch}"]))

    def lock(text, *flags, code=0):
        project.write("r.txt", text)
        return project("lock", "--from", "r.txt", "--os", "linux", *flags, code=code)

    return lock


@pytest.mark.parametrize(
    ("flags", "torch"),
    [
        (["--gpu", "GTX 1080"], "2.7.1"),
        (["--driver", "470.57.02"], "1.13.1"),
        (["--glibc", "2.17"], "2.1.0"),
    ],
)
def test_an_open_torch_becomes_the_newest_that_suits(lock, flags, torch):
    (cell,) = lock("torch\ntorchvision\n", "--json", *flags).json["cells"]
    assert cell["packages"] == {"torch": torch, "torchvision": RELEASES[torch][1]}


def test_pins_that_rule_out_every_build_are_told_with_their_way_out(lock, index, project):
    index.add(wheel("ops", "1", requires=["torch<2"]), wheel("ops", "2"), wheel("ops", "3"))
    index.add(wheel("tqdm", "1"), wheel("tqdm", "2"))
    pins = "torch==1.13.1\ntorchvision==0.14.1\nops==1\ntqdm==1\n"
    said = lock(pins, "--gpu", "H100", code=1).stderr
    assert "no kernels for compute capability 9.0" in said
    assert "The oldest torch that fits is 2.1.0" in said
    assert "r.txt:2: torchvision==0.14.1 -> 0.16.0" in said
    assert "r.txt:3: ops==1 -> 2" in said
    assert "tqdm" not in said
    assert not project.locks


def test_the_glibc_setting_is_an_input_and_a_field_of_the_lock(lock, project):
    project.configure(os=["linux"], torch=["2.1.0"])
    project("lock")
    project.configure('glibc = "2.17"', os=["linux"], torch=["2.1.0"])
    project("lock", "--check", code=1)
    project("lock")
    assert "# glibc: 2.17\n" in "".join(project.locks.values())
    project.configure('glibc = "new"')
    assert "no glibc version" in project("lock", code=2).stderr


def test_an_outage_is_not_told_as_a_release_that_does_not_lock(lock, index):
    index.fail("torchvision-0.16", 503, headers={"Retry-After": "0"})
    said = lock("torch==1.13.1\ntorchvision==0.14.1", "--gpu", "H100", code=1).stderr
    assert "Which pins must move could not be found" in said
    assert "2.7.1" not in said
