"""What the build of a folder sees."""

import pytest

from support.packages import commit, write_files
from torchproof._store.source.folders import copy_for_a_build, state_for_a_build


@pytest.mark.parametrize(
    ("script", "edited", "counts"),
    [
        ("setup(package_dir={'mine': '../core'})", "core/a.py", True),
        ("ROOT = Path(__file__).parent.parent", "core/a.py", True),
        ("setup()", "py/src/mine/linked/b.py", True),
        ("setup()", "py/src/mine/made/c_pb2.py", True),
        ("setup()", "core/a.py", False),
        ("setup()", "py/out/d.py", False),
    ],
)
def test_all_that_it_sees_is_copied_and_counts(tmp_path, script, edited, counts):
    top, folder = tmp_path / "top", tmp_path / "top/py"
    files = ["core/a.py", "vendor/b.py", "py/src/mine/__init__.py", "py/src/mine/made/c_pb2.py"]
    write_files(top, dict.fromkeys([*files, "py/out/d.py"], ""))
    write_files(top, {"py/setup.py": script, ".gitignore": "made/\nout/"})
    (folder / "src/mine/linked").symlink_to("../../../vendor")
    commit(top)
    before = state_for_a_build(folder, ())
    (top / edited).write_text("X = 2")
    assert (state_for_a_build(folder, ()) != before) == counts
    if counts:
        copy = copy_for_a_build(folder, (), tmp_path / "scratch")
        assert (copy.parent / edited).read_text() == "X = 2"
