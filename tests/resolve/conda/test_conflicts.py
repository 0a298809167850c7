from datetime import date

import pytest

from torchproof._resolve.problem import ConflictError


@pytest.fixture
def conflict(lock):
    def told(*requirements, **options):
        with pytest.raises(ConflictError) as caught:
            lock(*requirements, **options)
        return caught.value

    return told


def test_it_names_who_wants_what_and_both_ways_out(conflict):
    error = conflict("numpy", "torchvision==0.20.1", torch="2.1.2")
    assert str(error).splitlines()[1:] == [
        "  you want torchvision==0.20.1 and pytorch ==2.1.2",
        "  torchvision 0.20.1 needs pytorch >=2.5.1,<2.6",
        "It resolves with torchvision 0.16.1, or with pytorch 2.5.1.",
    ]
    assert error.packages == ("torchvision", "torch")


def test_two_of_many_requirements_are_singled_out(conflict, channel):
    bystanders = [f"p{number}" for number in range(9)]
    for name in bystanders:
        channel.add(name, "1")
    channel.add("numba", "0.57", "0", "numpy <1.25")
    error = conflict(conda=("numba", *bystanders, "numpy>=2"))
    assert error.packages == ("numpy", "numba")
    assert "numba 0.57 needs numpy <1.25" in error.cause
    assert error.remedy == "It resolves with numpy 1.24.0."


def test_a_clash_over_a_third_package_names_it(conflict, channel):
    channel.add("a", "1", "0", "mkl <2024.1")
    channel.add("b", "1", "0", "mkl >=2024.1")
    error = conflict(conda=("a", "b"))
    assert "b 1 needs mkl >=2024.1" in error.cause
    assert "a 1 needs mkl <2024.1" in error.cause


def test_a_version_that_pip_cannot_put_over_condas(conflict):
    error = conflict("numpy==1.26.1")
    assert "the channel has no such numpy" in error.cause
    assert error.remedy == "It resolves with numpy 1.26.4."


def test_a_dependency_that_the_channel_lacks(conflict, channel):
    channel.add("libtorch", "2.6.0", "cpu_0", "sleef >=3.7")
    channel.add_pytorch("2.6.0", "cpu_py311_0", "libtorch")
    assert "it needs sleef >=3.7, which the channel lacks" in conflict(torch="2.6.0").cause


def test_a_build_from_after_the_date(conflict):
    error = conflict(as_of=date(2024, 6, 1))
    assert "as of 2024-06-01" in error.cause
    assert error.remedy == "It resolves with pytorch 2.1.2."
