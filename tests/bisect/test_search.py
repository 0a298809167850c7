import math

from hypothesis import given
from hypothesis import strategies as st

from torchproof._bisect.search import find_boundary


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
