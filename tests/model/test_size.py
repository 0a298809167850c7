import pytest
from hypothesis import given, strategies

from torchproof._model.spelling import format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("20GB", 20 * 10**9), (" 1.5 gib ", 3 * 2**29), ("500M", 5 * 10**8), ("12", 12), ("0B", 0)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "1e9", "20 gigs", "nan", "9" * 5000])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="20GB"):
        parse_size(text)


@given(strategies.integers(0, 10**15))
def test_a_formatted_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
