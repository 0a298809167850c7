from datetime import date

import pytest

from torchproof._lock.upgrade import named_in
from torchproof._resolve.demands import Demand

BOTH = pytest.mark.parametrize("solver", ["stand-in", pytest.param("real", marks=pytest.mark.real)])


def test_each_package_says_who_asked(lock, channel):
    channel.add("tqdm", "4", "0", "python")
    locked = lock("tqdm", torch="2.1.2", asked=(Demand("tqdm", "r.txt", kind="user"),))
    askers = {name: [v.by for v in locked.via if v.package == name] for name in locked.packages}
    assert askers["tqdm"] == ["r.txt"]
    assert askers["mkl"] == ["pytorch", "torchproof's limit mkl<2024.1"]
    assert askers["pytorch"] == ["the cell"]


@BOTH
def test_it_moves_with_what_it_forces_and_the_rest_stays(lock, channel, solver):
    channel.add("base", "1")
    channel.add("lib", "1", "0", "base")
    first = lock(conda=("base", "lib"))
    channel.add("base", "2")
    channel.add("lib", "2", "0", "base >=2")
    channel.add("lib", "3", "0", "pytorch >=2.6")
    channel.add("mkl", "2025.0.0")
    second = lock(conda=("base", "lib"), previous=first, upgrade=("lib",))
    assert second.packages == first.packages | {"base": "2", "lib": "2"}
    assert second.holds == (
        "held: lib 2, though 3 is out: lib 3 needs pytorch >=2.6, and this cell has pytorch 2.5.1",
    )


def test_a_limit_a_dependent_and_the_date_each_hold_it(lock, channel):
    def held(**options):
        first = lock(**options)
        second = lock(previous=first, upgrade=("numpy",), **options)
        assert second.conda_pins == first.conda_pins
        return second.holds[0]

    channel.add("cap", "0")
    channel.add("cap", "1", "0", "numpy <2")
    assert "limit is numpy<2" in held(torch="2.1.2")
    assert "cap 1 needs numpy <2" in held(conda=("cap >=1",))
    channel.add("numpy", "2.2.0", "py311_0", "python 3.11.*", day="2025-01-01")
    assert "2.2.0 came after 2024-12-01" in held(as_of=date(2024, 12, 1))


def test_a_conda_package_goes_by_either_name(lock, channel):
    channel.add("typing_extensions", "4", "0", "python")
    channel.add("msgpack-python", "1", "0", "python")
    locked = lock("typing-extensions", "msgpack")
    assert named_in(locked, ["Typing.Extensions", "msgpack"]) == (
        "msgpack-python",
        "typing_extensions",
    )
