from hypothesis import given
from hypothesis import strategies as st

from torchproof._catalog.selection import shard
from torchproof._model.cell import Cell

cells = st.sets(
    st.builds(
        Cell,
        st.sampled_from(["3.9", "3.10", "3.11", "3.12"]),
        st.sampled_from(["1.13.1", "2.1.2", "2.4.1", "2.8.0", "2.9.1"]),
        st.sampled_from(["cpu", "cu118", "cu121"]),
        st.just("linux"),
        st.just("x86_64"),
        st.just("pytorch"),
        st.just(""),
    )
)


@given(cells, st.integers(1, 8))
def test_shards_cover_each_cell_once_and_keep_a_build_together(cells, count):
    shards = [shard(cells, number, count) for number in range(1, count + 1)]
    assert sorted(c.id for part in shards for c in part) == sorted(c.id for c in cells)
    builds = [{(c.torch, c.variant) for c in part} for part in shards]
    assert sum(map(len, builds)) == len(set().union(*builds))
    assert sum(map(bool, shards)) == min(count, len(set().union(*builds)))


def test_equal_builds_are_spread_evenly():
    cells = [Cell("3.11", f"2.{n}.0", "cpu", "linux", "x86_64", "pypi") for n in range(10)]
    assert sorted(len(shard(cells, n, 3)) for n in (1, 2, 3)) == [3, 3, 4]
