import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchproof._bisect.search import Trial, bisect_releases, find_boundary


def search(marks, **options):
    asked = []

    def test(point):
        asked.append(point)
        return marks[point]

    return find_boundary(range(len(marks)), test, **options), asked


@given(st.integers(1, 2000), st.integers(1, 2000))
def test_the_boundary_is_exact_in_a_logarithmic_number_of_tests(good, bad):
    found, asked = search(["good"] * good + ["bad"] * bad)
    assert (found.last_good, found.first_bad, found.skipped) == (good - 1, good, ())
    assert len(asked) <= math.ceil(math.log2(good + bad - 1))


@given(st.lists(st.sampled_from(["good", "bad", "skip"]), max_size=40))
def test_whatever_the_answers_the_result_was_seen_and_only_skips_lie_between(middle):
    marks = ["good", *middle, "bad"]
    found, asked = search(marks)
    assert (marks[found.last_good], marks[found.first_bad]) == ("good", "bad")
    assert found.skipped == tuple(range(found.last_good + 1, found.first_bad))
    assert all(marks[point] == "skip" and point in asked for point in found.skipped)
    assert len(asked) == len(set(asked))
    assert not {0, len(marks) - 1} & set(asked)


def test_a_broken_stretch_away_from_the_boundary_is_not_walked_through():
    found, asked = search(["good"] * 300 + ["skip"] * 400 + ["good"] * 200 + ["bad"] * 100)
    assert found.first_bad == 900
    assert len(asked) < 20


def test_a_stretch_of_like_skips_costs_only_its_edges():
    marks = ["good"] * 300 + ["skip"] * 400 + ["bad"] * 300
    found, asked = search(marks, alike=lambda *_: True)
    assert (found.last_good, found.first_bad) == (299, 700)
    assert len(asked) < 22


@pytest.mark.parametrize(
    ("marks", "ends", "words"),
    [
        ("good good bad bad", ("1.9", "1.8"), "The oldest torch that works is 1.9."),
        ("good skip skip bad", ("1.10", "1.7"), "An older one that works may be among 1.9, 1.8,"),
        ("skip good bad skip", ("1.9", "1.8"), "passes with torch 1.9 and fails with torch 1.8"),
        ("good good good good", ("1.7", None), "torch 1.7, the oldest searched"),
        ("good good skip skip", ("1.9", None), "The older 1.8, 1.7 could not be tested"),
        ("bad good good bad", (None, None), "No release was seen to work"),
    ],
)
def test_backwards(marks, ends, words):
    by_release = dict(zip(["1.10", "1.9", "1.8", "1.7"], marks.split(), strict=True))
    found = bisect_releases(list(by_release), lambda point: Trial(point, by_release[point.torch]))
    assert (found.direction, found.last_good, found.first_bad) == ("backward", *ends)
    assert words in found.summary
    assert (found.failure is None) == (ends[0] is not None and ends[1] is None)
