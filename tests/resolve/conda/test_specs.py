from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from rattler import BuildString, PackageRecord

from torchproof._resolve.conda.asks import spec_of

versions = st.lists(st.integers(0, 3), min_size=2, max_size=3).map(lambda v: ".".join(map(str, v)))
clauses = st.one_of(
    st.builds("{}{}".format, st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "~="]), versions),
    st.builds("{}{}.*".format, st.sampled_from(["==", "!="]), versions),
)


def allows(specifier, version):
    record = PackageRecord("p", version, BuildString("0"), 0, "noarch")
    return spec_of("p", SpecifierSet(specifier)).matches(record)


@given(st.lists(clauses, max_size=2).map(",".join), st.lists(versions, min_size=20, max_size=20))
def test_a_specifier_allows_the_same_releases_in_conda(specifier, releases):
    for version in releases:
        assert allows(specifier, version) == SpecifierSet(specifier).contains(version)


def test_a_local_tag_is_dropped():
    assert allows("==0.14.1+cu117", "0.14.1")
