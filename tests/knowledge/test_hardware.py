import pytest

from torchproof._knowledge import hardware
from torchproof._knowledge.companions import companion_version, torch_versions_for


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce RTX 3090 Ti", "8.6"),
        ("rtx3090", "8.6"),
        ("1080ti", "6.1"),
        ("A100-SXM4-80GB", "8.0"),
        ("NVIDIA A10", "8.6"),
        ("NVIDIA RTX A1000 Laptop GPU", "8.6"),
        ("Tesla T4", "7.5"),
        ("t4", "7.5"),
        ("GRID V100-4Q", "7.0"),
        ("NVIDIA A6000 48GB", "8.6"),
        ("Quadro RTX 6000", "7.5"),
        ("RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX 4000 SFF Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("GeForce GTX TITAN X", "5.2"),
        ("TITAN X (Pascal)", "6.1"),
        ("GeForce GTX 960M", "5.0"),
        ("NVIDIA GH200 480GB", "9.0"),
        (" 8.6 ", "8.6"),
        ("sm_86", "8.6"),
        ("sm_120", "12.0"),
        ("RTX 6000", None),
        ("Titan X", None),
        ("RTX 9090", None),
        ("Intel UHD 770", None),
        ("AMD Radeon RX 7900", None),
        ("", None),
    ],
)
def test_capability_of(name, capability):
    assert hardware.capability_of(name) == capability


def test_every_known_card_is_found_as_itself():
    for card in hardware.known_gpus():
        assert hardware.card_named(card) == card
        assert hardware.find_gpus(f"GPU 0: NVIDIA {card}, 24 GB") == [card]


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        ("|   0  Tesla V100-SXM2...  On   | 00000000:00:1E.0 Off |", ["Tesla V100"]),
        ("|   1  GeForce RTX 208...  Off  |\n| 27%   31C    P8 |", ["RTX 2080"]),
        ("GPU 0: NVIDIA RTX A6000\nGPU 1: NVIDIA A10\nGPU 2: NVIDIA A10", ["RTX A6000", "A10"]),
        (
            "Fine on 8xA100s, a T4 and my rtx3090, not H100.",
            ["A100", "Tesla T4", "RTX 3090", "H100"],
        ),
        ("an A6000 and A100-SXM4-80GB", ["RTX A6000", "A100"]),
        ("A100/H100", ["A100", "H100"]),
        ("Nvidia driver version: 470.57; NVIDIA-SMI 1080; nvidia 3090 errors", ["RTX 3090"]),
        ("at 0x7fA100 in a100 b200, GPU-1f2e-A100-B200, x.py#L40, torch 2.0.0a10", []),
        ("0000: 7F45 A100 B200 0001", []),
        ("nvidia-cublas-cu12 12.1; the L2 norm of A2; 1080 rows, 2024-01-01T4; titanic", []),
    ],
)
def test_find_gpus(text, cards):
    assert hardware.find_gpus(text) == cards


@pytest.mark.parametrize(
    ("archs", "capability", "support"),
    [
        (["sm_86"], "8.9", "cubin"),
        (["sm_86"], "8.0", None),
        (["sm_86"], "9.0", None),
        (["sm_70", "compute_70"], "12.0", "ptx"),
        (["compute_70", "sm_75"], "7.5", "cubin"),
        (["compute_90"], "8.9", None),
        (["sm_90a"], "9.0", "cubin"),
        (["sm_120a", "compute_120a"], "12.1", None),
        (["compute_100f"], "10.3", "ptx"),
        (["compute_100f"], "12.0", None),
        (["sm_100"], "1.0", None),
        (["gfx90a"], "9.0", None),
    ],
)
def test_arch_support(archs, capability, support):
    assert hardware.arch_support(archs, capability) == support


@pytest.mark.parametrize(
    ("cuda", "capability", "supported"),
    [
        ("10.2", "8.6", False),
        ("11.1", "8.6", True),
        ("12.9.1", "6.1", True),
        ("13.0", "6.1", False),
        ("10.2", "3.0", True),
        ("11.0", "3.0", False),
        ("12.6", "12.0", False),
        ("12.8", "99.0", None),
    ],
)
def test_toolkit_supports(cuda, capability, supported):
    assert hardware.toolkit_supports(cuda, capability) is supported


@pytest.mark.parametrize(
    ("cuda", "driver", "os", "fit"),
    [
        ("11.7", "515.43.04", "linux", "full"),
        ("11.8", "515.43.04", "linux", "minor"),
        ("12.1", "515.43.04", "linux", "too-old"),
        ("12.8", "570.124.06", "linux", "full"),
        ("12.1.105", "530", "linux", "full"),
        ("10.2", "440.32", "linux", "too-old"),
        ("11.0", "450.51.05", "linux", "full"),
        ("12.0", "527.41", "windows", "full"),
        ("12.1", "527.41", "windows", "too-old"),
        ("13.0", "581.15", "windows", "minor"),
        ("99.0", "580", "linux", None),
        ("12.1", "unknown", "linux", None),
        ("12.1", "580", "macos", None),
    ],
)
def test_driver_fit(cuda, driver, os, fit):
    assert hardware.driver_fit(cuda, driver, os) == fit


def test_companions_are_looked_up_not_computed():
    assert companion_version("torchvision", "2.1.2+cu121") == "0.16.2"
    assert companion_version("TorchAudio", "2.0") == "2.0.1"
    assert companion_version("torchaudio", "1.0.0") is None
    assert companion_version("torchvision", "2.1.0a0+git1") is None
    assert companion_version("xformers", "2.1.2") is None
    assert torch_versions_for("torchvision", "0.29.2+cpu") == ("2.15.0", "2.16.0")
    assert torch_versions_for("torchvision", "nonsense") == ()
