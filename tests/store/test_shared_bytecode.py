"""Bytecode that one environment hands to the next."""

import compileall
import os

from torchproof._model.host import Environment
from torchproof._store.copies import share_bytecode


def test_only_the_bytecode_of_the_very_same_module_is_shared(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    for name in ("same", "moved", "gone"):
        (first / f"{name}.py").write_text("level = 1")
    compileall.compile_dir(first, quiet=1)
    os.link(first / "same.py", second / "same.py")
    (second / "moved.py").write_text("level = 2")
    share_bytecode(*(Environment(root, root / "python") for root in (first, second)))
    assert [path.name.partition(".")[0] for path in second.rglob("*.pyc")] == ["same"]
