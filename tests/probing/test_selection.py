import os
import shutil
from pathlib import Path

import pytest

from torchproof._errors import InputError
from torchproof._model.host import Environment
from torchproof._probing import selection
from torchproof._probing.running import probe_variables
from torchproof._probing.selection import select_probes


def test_the_default_is_all_but_compile():
    names = [probe.name for probe in select_probes(None, Path())]
    assert (names[0], len(names), "compile" in names) == ("import", 14, False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dataloder", 'Did you mean "dataloader"?'),
        ("checks/mien.py", 'Did you mean "checks/mine.py"?'),
        ("nowhere/mine.py", "does not exist"),
        ("checks/", "it is a folder"),
        ("", "no probe named"),
    ],
)
def test_unknown_probes_are_refused_with_a_remedy(name, message, tmp_path):
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/mine.py").touch()
    with pytest.raises(InputError) as refusal:
        select_probes([name], tmp_path)
    assert message in str(refusal.value)


def test_a_version_follows_the_helpers_used_and_not_line_ends(tmp_path, monkeypatch):
    def versions():
        return {probe.name: probe.version for probe in select_probes(None, Path())}

    before = versions()
    copy = shutil.copytree(selection.probes_folder(), tmp_path / "probes")
    monkeypatch.setattr(selection, "probes_folder", lambda: copy)
    (copy / "_harness.py").write_text((copy / "_harness.py").read_text(), newline="\r\n")
    with (copy / "_collectives.py").open("a") as helper:
        helper.write("# changed\n")
    changed = {name for name, version in versions().items() if version != before[name]}
    assert changed == {"nccl-init", "nccl-allreduce", "gloo-allreduce"}


def test_scrubbing_keeps_only_a_folder_that_holds_just_the_driver(tmp_path, monkeypatch):
    for folder, files in {"driver": [], "toolkit": ["libcublas.so.11"]}.items():
        (tmp_path / folder).mkdir()
        for name in ("libcuda.so.1", *files):
            (tmp_path / folder / name).touch()
    path = os.pathsep.join(str(tmp_path / name) for name in ("toolkit", "driver", "gone"))
    shell = dict.fromkeys(("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_X", "PYTHONPATH"), path)
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    environment = Environment(tmp_path, tmp_path / "bin/python")
    scrubbed = probe_variables(environment, scrub=True)
    kept = {name: scrubbed[name] for name in shell if name in scrubbed}
    assert kept == {"LD_LIBRARY_PATH": str(tmp_path / "driver")}
    assert scrubbed["PYTHONNOUSERSITE"] == "1"
    assert shell.items() <= probe_variables(environment, scrub=False).items()


def test_conda_on_windows_gets_its_dll_folders(tmp_path):
    variables = probe_variables(Environment(tmp_path, tmp_path / "python.exe", "conda"), scrub=True)
    path = variables["PATH"].split(os.pathsep)
    assert path[0] == variables["CONDA_PREFIX"] == str(tmp_path)
    assert str(tmp_path / "Library/bin") in path
    assert "VIRTUAL_ENV" not in variables
