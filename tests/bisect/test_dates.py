"""The search by date, over a made-up history in which packages are independent."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from torchproof._bisect.dates import bisect_dates
from torchproof._bisect.search import Trial
from torchproof._errors import InputError
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock, Pin

CELL = Cell("3.11", "2.1.2", "cpu", "linux", "x86_64", "pypi")


def day(number):
    return date(2024, 1, 1) + timedelta(number)


def search(releases, fails, unlockable=()):
    """Version 1 of each package always existed; `releases` gives the days of 2, 3 and so on."""

    def test(point):
        if point.day in map(day, unlockable):
            return Trial(point, "skip", f"no solution on {point.day}")
        versions = {}
        for name, days in releases.items():
            existing = range(1, 2 + sum(day(number) <= point.day for number in days))
            allowed = SpecifierSet(dict(point.holds).get(name, ""))
            versions[name] = max(v for v in existing if str(v) in allowed)
        pins = tuple(Pin(name, str(v), (f"{name}{v}",)) for name, v in versions.items())
        return Trial(point, "bad" if fails(versions) else "good", lock=Lock(CELL, pins))

    return bisect_dates(day(0), day(20), test)


HISTORIES = st.dictionaries(
    st.sampled_from(["a", "b", "c", "d", "e", "torch"]),
    st.lists(st.sampled_from([1, 7, 8, 20]), min_size=1, unique=True).map(sorted),
    min_size=1,
)


@given(HISTORIES, st.data())
def test_the_breaking_release_is_found_among_those_of_its_day(releases, data):
    name = data.draw(st.sampled_from(sorted(releases)))
    index = data.draw(st.integers(0, len(releases[name]) - 1))
    found = search(releases, lambda versions: versions[name] >= index + 2)
    assert (found.first_bad, found.pin) == (str(day(releases[name][index])), f"{name}<{index + 2}")


def test_no_pin_is_offered_that_was_not_seen_to_work():
    found = search({"a": [5], "b": [5]}, lambda versions: 2 in versions.values())
    assert (found.first_bad, found.pin) == (str(day(5)), None)
    assert "doesn't fix it" in found.summary


def test_a_second_break_later_on_is_told():
    found = search({"a": [5], "b": [15]}, lambda versions: 2 in versions.values())
    assert found.pin == "a<2"
    assert f"As of {day(20)} that is not enough" in found.summary


def test_days_that_cannot_be_locked_blur_the_day_but_not_the_package():
    found = search({"a": [9], "b": [10]}, lambda versions: versions["b"] == 2, range(8, 13))
    assert (found.last_good, found.first_bad, found.pin) == (str(day(7)), str(day(13)), "b<2")
    assert f"may lie in {day(8)} to {day(12)}" in found.summary


def test_an_end_that_cannot_be_tested_is_refused():
    with pytest.raises(InputError, match="--good: 2024-01-01 can't be tested: no solution"):
        search({"a": [5]}, lambda _: True, [0])
