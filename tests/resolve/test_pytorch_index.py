"""Locks from an index that behaves as PyTorch's does: no sizes, no dates, old files everywhere."""

from datetime import date

import pytest

from support.wheels import torch_wheel, wheel
from torchproof._errors import NetworkError
from torchproof._resolve.problem import ConflictError

TAG = "cp311-cp311-manylinux2014_x86_64"
TORCH = torch_wheel("2.5.1+cu118", cuda="11.8", tag=TAG)
VISION = wheel("torchvision", "0.20.1+cu118", tag=TAG, requires=["torch==2.5.1"])


@pytest.fixture
def cu118(lock, index):
    index.add(TORCH, wheel("torchvision", "0.2.0", requires=["torch"]), folder="whl/cu118")
    index.add(torch_wheel("2.5.1", cuda="12.4", tag=TAG))
    index.add(wheel("torchvision", "0.20.1", tag=TAG, requires=["torch==2.5.1"]))
    return lambda *wanted, **more: lock("2.5.1", *wanted, variant="cu118", source="pytorch", **more)


def test_a_missing_companion_is_replaced_by_neither_an_ancient_one_nor_pypis(cu118):
    with pytest.raises(ConflictError, match=r"no cu118 wheel of torchvision 0\.20\.1"):
        cu118("torchvision")


def test_an_address_that_ends_in_a_variant_gives_that_variants_companion(cu118, index):
    index.add(VISION, folder="whl/cu118")
    locked = cu118("torchvision", pytorch=f"{index.pytorch_url}/cu118")
    assert locked.packages["torchvision"] == "0.20.1+cu118"
    assert locked.size == len(TORCH.content) + len(VISION.content)


def test_torchs_own_packages_keep_to_the_date(cu118, index):
    for version, day in (("0.7.0", "2024-12-06"), ("0.9.0", "2025-02-28")):
        index.add(wheel("torchao", version), uploaded=day)
        index.add(wheel("torchao", f"{version}+cu118", tag=TAG), folder="whl/cu118")
    assert cu118("torchao", as_of=date(2024, 12, 31)).packages["torchao"] == "0.7.0+cu118"
    assert cu118("torchao").packages["torchao"] == "0.9.0+cu118"


def test_a_dead_link_is_called_one_and_costs_only_its_file(cu118, index):
    index.add(VISION, folder="whl/cu118")
    index.fail(r"torchvision-0\.20\.1%2B", 403)
    with pytest.raises(NetworkError, match="link to this file is dead"):
        cu118("torchvision")
    assert cu118().packages == {"torch": "2.5.1+cu118"}


def test_a_dead_link_leaves_the_other_cells_in_the_plan(project, index):
    index.add(torch_wheel("2.5.1+cu118", cuda="11.8"), torch_wheel("2.5.0"), folder="whl/cu118")
    index.fail(r"torch-2\.5\.0-", 403)
    mirror = f'[indexes]\npytorch = "{index.pytorch_url}/cu118"'
    project.configure(below=mirror, torch=["2.5.0", "2.5.1"], source=["pytorch"], os=["linux"])
    said = project("plan").output
    assert "torch2.5.1-cu118" in said
    assert "its link is dead" in said
