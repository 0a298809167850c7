from datetime import date

import pytest

from support.cli import PYTHON
from support.local_index import LocalIndex
from support.wheels import torch_wheel, wheel
from torchproof._errors import InputError, NetworkError
from torchproof._model.config import Mirrors
from torchproof._model.platform import LINUX, WINDOWS, host_platform
from torchproof._resolve.pip_tools import PipToolsLocker
from torchproof._resolve.problem import ConflictError, Needs, Problem

HOST = host_platform()


def solve(python, *requirements, as_of=None, preferred=None, **needs):
    problem = Problem(python, HOST, Needs(requirements, **needs), "cpu", as_of, preferred or {})
    return PipToolsLocker(Mirrors()).solve(problem)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(PYTHON, LINUX if HOST == WINDOWS else WINDOWS, Needs()),
        Problem(PYTHON, HOST, Needs(overrides=("numpy<2",))),
        Problem("3.8", HOST, Needs(), as_of=date(2021, 1, 1)),
    ],
)
def test_what_pip_cannot_do_points_to_uv(problem):
    with pytest.raises(InputError, match="uv, which can"):
        PipToolsLocker(Mirrors()).solve(problem)


# The oldest pip-tools has another resolver, and words its errors differently.
@pytest.fixture(scope="module", params=["3.6", PYTHON])
def python(request):
    """Installs pip-tools while the user's index is still the default."""
    solve(request.param)
    return request.param


@pytest.fixture
def stocked(python, index):
    index.add(wheel("numpy", "1.0"), wheel("setuptools", "60"), uploaded="2020-01-01")
    index.add(torch_wheel("2.0", requires=["numpy<3", "setuptools"]), uploaded="2020-01-01")
    index.add(wheel("numpy", "2.0"), wheel("numpy", "3.0"), uploaded="2024-06-16")
    return index


@pytest.mark.real
class TestWithPipTools:
    def test_the_users_pip_constraints_change_nothing(self, python, stocked, tmp_path, monkeypatch):
        (tmp_path / "caps.txt").write_text("numpy<2")
        (tmp_path / "pip.conf").write_text(f"[global]\nconstraint = {tmp_path / 'caps.txt'}")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "caps.txt"))
        versions = solve(python, "Torch").versions
        assert versions == {"torch": "2.0", "numpy": "2.0", "setuptools": "60"}

    def test_constraints_bound_and_add_nothing(self, python, stocked):
        versions = solve(python, "numpy", constraints=("numpy[x]<2", "torch<3")).versions
        assert versions == {"numpy": "1.0"}

    def test_preferred_versions_stay_where_they_can(self, python, stocked):
        assert solve(python, "numpy", preferred={"numpy": "1.0"}).versions["numpy"] == "1.0"
        assert solve(python, "torch", preferred={"numpy": "3.0"}).versions["numpy"] == "2.0"

    def test_as_of_counts_the_day_itself(self, python, stocked):
        if python == "3.6":
            pytest.skip("its pip knows no dates")
        assert solve(python, "numpy", as_of=date(2024, 6, 15)).versions == {"numpy": "1.0"}
        assert solve(python, "numpy", as_of=date(2024, 6, 16)).versions == {"numpy": "3.0"}

    def test_a_wheel_by_address(self, python, stocked):
        stocked.add(torch_wheel("2.0+cpu"), folder="whl/cpu")
        url = stocked.root + stocked.entries[-1].path
        stocked.add(wheel("vision", "1", requires=["torch==2.0"]))
        solution = solve(python, "torch", "vision", constraints=(f"torch @ {url}",))
        assert (solution.versions, solution.urls) == ({"vision": "1"}, {"torch": url})

    def test_an_extra_index_cannot_shadow(self, python, stocked):
        with LocalIndex() as extra:
            extra.add(wheel("numpy", "99"), wheel("private", "1"))
            versions = solve(python, "numpy", "private", extra_indexes=(extra.url,)).versions
        assert versions == {"numpy": "3.0", "private": "1"}

    def test_a_conflict_is_told_in_a_few_lines(self, python, stocked):
        with pytest.raises(ConflictError) as caught:
            solve(python, "torch", "numpy>=3")
        assert "numpy" in caught.value.packages
        assert "<3" in caught.value.cause
        assert len(caught.value.cause.splitlines()) <= 3

    def test_an_unknown_package_is_named(self, python, stocked):
        with pytest.raises(ConflictError) as caught:
            solve(python, "absent")
        assert caught.value.packages == ("absent",)

    @pytest.mark.parametrize("path", ["/numpy/", r"\.whl"])
    def test_a_failing_index_is_no_conflict(self, python, stocked, monkeypatch, path):
        monkeypatch.setenv("PIP_RETRIES", "0")
        stocked.fail(path, 503)
        with pytest.raises(NetworkError):
            solve(python, "numpy")
