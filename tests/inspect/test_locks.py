import json
import logging

import pytest

from support.wheels import torch_wheel
from torchproof._errors import InputError
from torchproof._index import net
from torchproof._inspect.locks import inspect_locks
from torchproof._model.build import BuildFacts
from torchproof._model.cell import Cell
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin, Lock, Pin
from torchproof._records.facts import add_facts, read_facts


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF_SECONDS", ())
    monkeypatch.setattr(logging.getLogger("torchproof"), "propagate", True)


def locked(index, version, source="pypi"):
    wheel = torch_wheel(version, cuda="12.1", tag="cp311-cp311-linux_x86_64")
    index.add(wheel, folder="simple" if source == "pypi" else "whl/cu121")
    url = "" if source == "pypi" else index.root + index.entries[-1].path
    cell = Cell("3.11", version.partition("+")[0], "cu121", "linux", "x86_64", source)
    return Lock(cell, (Pin("torch", version, (wheel.sha256,), url),))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_each_wheel_is_read_once(index, tmp_path, monkeypatch):
    locks = [locked(index, "2.1.0"), locked(index, "2.2.0+cu121", "pytorch")]
    cell = Cell("3.11", "2.1.0", "cpu", "linux", "x86_64", "conda-forge")
    conda = Lock(cell, conda_pins=(CondaPin("conda-forge", "linux-64", "pytorch-2-0.conda", "0"),))
    facts = inspect_locks([*locks, conda], tmp_path / "a", Mirrors())
    assert list(facts) == [lock.cell.id for lock in locks]
    assert facts[locks[1].cell.id].filename == "torch-2.2.0+cu121-cp311-cp311-linux_x86_64.whl"
    assert set(read_facts(tmp_path / "a")) == {lock.pins[0].hashes[0] for lock in locks}
    index.requests.clear()
    assert inspect_locks(locks, tmp_path / "b", Mirrors()) == facts  # from the cache
    monkeypatch.setenv("TORCHPROOF_CACHE", str(tmp_path / "empty"))
    assert inspect_locks(locks, tmp_path / "a", Mirrors()) == facts  # from the file
    assert index.requests == []


def test_a_private_index_with_no_hashes_and_no_ranges(index, tmp_path):
    locks = [locked(index, "2.1.0"), locked(index, "2.2.0+cu121", "pytorch")]
    index.gives_hashes, index.ignores_range, index.credentials = False, True, "me:secret"
    root = index.root.replace("://", "://me:secret@")
    facts = inspect_locks(locks, tmp_path, Mirrors(f"{root}/simple", f"{root}/whl"))
    assert [each.cuda for each in facts.values()] == ["12.1", "12.1"]
    assert "127.0.0.1" not in (tmp_path / "inspected.json").read_text()


@pytest.mark.parametrize(("down", "up"), [("pytorch", "pypi"), ("pypi", "pytorch")])
def test_a_source_that_is_down_is_given_up(index, tmp_path, caplog, monkeypatch, down, up):
    kept = locked(index, "1.0.0", down)
    inspect_locks([kept], tmp_path, Mirrors())
    monkeypatch.setenv("TORCHPROOF_CACHE", str(tmp_path / "empty"))
    locks = [locked(index, f"2.{minor}.0", down) for minor in range(40)]
    other = locked(index, "3.0.0", up)
    index.fail("^/whl" if down == "pytorch" else "^/simple", 503)
    index.requests.clear()
    facts = inspect_locks([kept, *locks, other], tmp_path, Mirrors())
    assert list(facts) == [kept.cell.id, other.cell.id]
    assert len(warnings(caplog)) == 1
    assert len(index.requests) < 20


def test_a_lost_or_broken_wheel_does_not_stop_the_others(index, tmp_path, caplog):
    locks = [locked(index, f"2.{minor}.0") for minor in range(20)]
    index.fail(r"torch-2\.0\.0", 404)
    index.entries[1].wheel.content = b"<html>Please sign in</html>"
    del index.entries[2]
    assert list(inspect_locks(locks, tmp_path, Mirrors())) == [lock.cell.id for lock in locks[3:]]
    assert len(warnings(caplog)) == 3


def test_facts_merge_by_union_one_a_line(tmp_path):
    first, second = BuildFacts("a.whl", 1, False), BuildFacts("b.whl", 2, True, archs=("sm_50",))
    add_facts(tmp_path, {"2": second})
    add_facts(tmp_path, {"1": first})
    assert read_facts(tmp_path) == {"1": first, "2": second}
    text = (tmp_path / "inspected.json").read_text()
    assert json.loads(text)["format"] == 1
    assert [line[:3] for line in text.splitlines()[1:-1]] == ['"1"', '"2"']
    assert [path.name for path in tmp_path.iterdir()] == ["inspected.json"]


@pytest.mark.parametrize("text", ["", "[]", '{"format":1,"wheels":{"1":{"size":'])
def test_a_damaged_file_is_set_aside(tmp_path, caplog, text):
    (tmp_path / "inspected.json").write_text(text)
    assert read_facts(tmp_path, set_aside_damaged=True) == {}
    assert (tmp_path / "inspected.json.damaged").read_text() == text
    assert "set aside" in warnings(caplog)[0]


def test_a_newer_file_is_never_written_over(tmp_path):
    (tmp_path / "inspected.json").write_text('{"format":2}')
    with pytest.raises(InputError, match="Upgrade"):
        add_facts(tmp_path, {"1": BuildFacts("a.whl", 1, False)})
    assert (tmp_path / "inspected.json").read_text() == '{"format":2}'
