from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from torchproof._model.cell import Cell
from torchproof._model.lock import CondaPin, Lock, Pin, Via
from torchproof._records.locks import format_lock, parse_lock

CELL = Cell("3.11", "2.1.2", "cu118", "linux", "x86_64", "pytorch")
URL = "https://download.pytorch.org/whl/cu118/torch-2.1.2%2Bcu118-cp311-cp311-linux_x86_64.whl"
PINS = (Pin("numpy", "1.26.4", ("a" * 64, "b" * 64)), Pin("torch", "2.1.2+cu118", ("c" * 64,), URL))


def test_a_lock_reads_back_whole():
    conda = (CondaPin("conda-forge", "linux-64", "libgcc-ng-14.1-h7_0.conda", "d" * 64),)
    lock = Lock(CELL, PINS, conda, "../a.toml", "f00", "uv", "2020-01-01", 7, ("a",), ("b", "c"))
    via = (Via("libgcc-ng", "a"), Via("numpy", "my, file: 1.txt"), Via("numpy", "torch"))
    lock = replace(lock, via=via)
    assert parse_lock(format_lock(lock), Path()) == (lock, True)
    assert lock.packages["libgcc-ng"] == "14.1"


@given(st.text())
def test_no_note_can_add_or_hide_a_requirement(note):
    notes = (note, note + "\\", f"\n{note}\nevil==1")
    text = format_lock(Lock(CELL, PINS, notes=notes, via=tuple(Via("numpy", n) for n in notes)))
    assert text.isascii()
    assert not any(line.endswith("\\") for line in text.splitlines())
    assert [line.split()[0] for line in text.splitlines() if line.lstrip()[0] != "#"] == [
        "numpy==1.26.4",
        "torch",
    ]
