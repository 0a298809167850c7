import pytest

from support.local_channel import LocalChannel
from torchproof._catalog.catalog import conda_offers
from torchproof._errors import NetworkError
from torchproof._index.conda import public_url
from torchproof._model.config import Mirrors
from torchproof._model.platform import LINUX, WINDOWS


@pytest.mark.parametrize(
    ("build", "depends", "expected"),
    [
        ("cpu_py36h63cae03_1", ["python >=3.6,<3.7.0a0"], ("3.6", "cpu")),
        ("cuda92py36h7ecc001_1", ["python_abi 3.6.* *_cp36m"], ("3.6", "cu92")),
        ("cuda112py39h3ad47f5_1", ["python 3.9.*", "cudatoolkit >=11.2,<12"], ("3.9", "cu112")),
        ("cuda130_mkl_py313_h623d66f_303", ["python", "python_abi 3.13.*"], ("3.13", "cu130")),
        ("py3.8_cuda11.0.221_0", ["python >=3.8", "cudatoolkit >=11.0,<11.1"], ("3.8", "cu110")),
        ("py311_0", ["python >=3.11,<3.12", "cuda-version >=12.6,<13"], ("3.11", "cu126")),
        ("cpu_py314_0", ["python >=3.14", "python_abi 3.14.* *_cp314t"], None),
        ("cpu_py39_0", ["python >=3.9", "python_abi 3.9 *_pypy39_pp73"], None),
    ],
)
def test_python_and_variant_come_from_the_record(tmp_path, build, depends, expected):
    channel = LocalChannel(tmp_path)
    channel.add("pytorch", "2.0.0", build, *depends)
    found = [(offer.python, offer.variant) for offer in conda_offers(LINUX, channel.mirrors)]
    assert found == ([expected] if expected else [])


def test_offers_are_remembered_until_a_refresh(channel):
    first = conda_offers(LINUX, channel.mirrors)
    assert (first[0].torch, first[0].file.uploaded) == ("2.1.2", "2024-01-10T12:00:00Z")
    channel.add_pytorch("2.10.0")
    assert conda_offers(LINUX, channel.mirrors) == first
    assert conda_offers(LINUX, channel.mirrors, refresh=True)[-1].torch == "2.10.0"


def test_a_platform_that_the_channel_lacks_has_no_offers(channel):
    assert conda_offers(WINDOWS, channel.mirrors) == []


def test_a_wrong_address_is_not_an_empty_channel(index):
    with pytest.raises(NetworkError):
        conda_offers(LINUX, Mirrors(conda_forge=f"{index.root}/conda-forge"))


def test_addresses_lose_passwords_and_tokens():
    private = "https://me:secret@mirror.example/t/ab-0123/conda-forge/noarch/t-1-0.conda"
    assert public_url(private) == "https://mirror.example/conda-forge/noarch/t-1-0.conda"
