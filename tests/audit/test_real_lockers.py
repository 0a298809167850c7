"""Locks that uv and Poetry made from tiny wheels: each fault is found, and its lines clear it."""

import pytest

each_tool = pytest.mark.parametrize("tool", ["uv", "pylock", "poetry"])


def from_index(tool, variant, *names):
    if tool == "poetry":
        sources = "".join(f'{name} = {{ source = "mine" }}\n' for name in names)
        declared = f'name = "mine"\nurl = "PYTORCH/{variant}"\npriority = "explicit"\n'
        return f"[tool.poetry.dependencies]\n{sources}[[tool.poetry.source]]\n{declared}"
    sources = "".join(f'{name} = [{{ index = "mine" }}]\n' for name in names)
    declared = f'name = "mine"\nurl = "PYTORCH/{variant}"\nexplicit = true\n'
    return f"[tool.uv.sources]\n{sources}[[tool.uv.index]]\n{declared}"


def found_and_cleared(locked, *flags):
    """Each finding's platforms by its id, and the builds that are left afterwards."""
    findings = locked.audit(*flags, code=1)["findings"]
    after = locked.apply(findings).audit(*flags, code=0)
    builds = {each["platform"].partition("-")[0]: each["torch"] for each in after["examined"]}
    return {found["id"]: found["platforms"] for found in findings}, builds


@each_tool
def test_a_sound_lock_has_no_findings_and_needs_no_network(locker, indexes, tool):
    locked = locker(tool).start(["torch==2.5.1", "torchvision"])
    indexes.requests.clear()
    result = locked.audit("--os", "linux", "--gpu", "A100", "--driver", "550.54.14", code=0)
    assert (result["findings"], result["notes"], result["not_checked"]) == ([], [], [])
    assert [each["variant"] for each in result["examined"]] == ["cu124"]
    assert indexes.requests == []


@pytest.mark.parametrize("tool", ["uv", "pylock"])
def test_missing_nvidia_packages(locker, tool):
    found, _ = found_and_cleared(locker(tool).start(["torch==2.0.0"], python="==3.11.*"))
    assert found == {"missing-library": ["linux-x86_64"]}


@each_tool
def test_numpy_2(locker, tool):
    found, _ = found_and_cleared(locker(tool).start(["torch==2.0.1", "numpy"]))
    assert found == {"numpy-abi": ["linux-x86_64", "windows-x86_64", "macos-arm64"]}


@each_tool
@pytest.mark.parametrize("variant", ["cpu", "cu118"])
def test_pypis_torchvision_beside_another_variant(locker, tool, variant):
    locked = locker(tool).start(["torch==2.5.1", "torchvision"], from_index(tool, variant, "torch"))
    found, builds = found_and_cleared(locked, "--os", "linux")
    assert (found, builds) == ({"extension-abi": ["linux-x86_64"]}, {"linux": f"2.5.1+{variant}"})


@each_tool
def test_a_cpu_wheel_on_windows(locker, tool):
    locked = locker(tool).start(["torch==2.5.1", "torchvision"])
    found, builds = found_and_cleared(locked, "--gpu", "RTX 4090", "--driver", "560")
    assert found == {"cpu-only-build": ["windows-x86_64"]}
    assert builds == {"linux": "2.5.1", "windows": "2.5.1+cu124", "macos": "2.5.1"}


@each_tool
def test_too_old_a_driver(locker, tool):
    locked = locker(tool).start(["torch==2.5.1", "torchvision"])
    found, builds = found_and_cleared(locked, "--os", "linux", "--gpu", "T4", "--driver", "470")
    assert (found, builds) == ({"driver-too-old": ["linux-x86_64"]}, {"linux": "2.5.1+cu118"})


@each_tool
def test_no_kernels_moves_to_the_nearest_release_and_takes_other_faults_along(locker, tool):
    locked = locker(tool).start(["torch==2.0.1", "torchvision==0.15.2"])
    found, builds = found_and_cleared(locked, "--gpu", "RTX 5090")
    assert list(found) == ["gpu-arch-unsupported", "cpu-only-build", "numpy-abi"]
    assert builds == {"linux": "2.7.1+cu128", "windows": "2.7.1+cu128", "macos": "2.7.1"}


RIVALS = """
[project.optional-dependencies]
cpu = ["torch==2.5.1"]
gpu = ["torch==2.5.1"]
vision = ["torchvision"]
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
sources.torch = [{ index = "cpu", extra = "cpu" }, { index = "gpu", extra = "gpu" }]
index = [
  { name = "cpu", url = "PYTORCH/cpu", explicit = true },
  { name = "gpu", url = "PYTORCH/cu124", explicit = true },
]
"""


def test_a_cpu_extra_is_no_fault_beside_one_that_suits(locker):
    locked = locker().start([], RIVALS.replace('vision = ["torchvision"]', ""))
    result = locked.audit("--os", "linux", "--gpu", "A100", code=0)
    assert any("with extra gpu, torch does" in note for note in result["notes"])
    flags = "--os", "linux", "--gpu", "A100", "--driver", "470"
    (found,) = locked.audit(*flags, code=1)["findings"]
    assert (found["id"], found["options"]) == ("driver-too-old", ["extra gpu"])
    after = locked.apply([found]).audit(*flags, code=0)
    assert [each["torch"] for each in after["examined"]] == ["2.5.1+cpu", "2.5.1+cu118"]


def test_a_new_source_becomes_the_rival_of_an_extra_that_has_one(locker):
    only_cpu = """
        [project.optional-dependencies]
        cpu = ["torch==2.5.1"]
        plain = []
        [tool.uv]
        conflicts = [[{ extra = "cpu" }, { extra = "plain" }]]
        sources.torch = [{ index = "cpu", extra = "cpu" }]
        index = [{ name = "cpu", url = "PYTORCH/cpu", explicit = true }]
    """
    locked = locker().start(["torch==2.5.1"], only_cpu)
    flags = "--os", "windows", "--gpu", "A100", "--driver", "560"
    findings = locked.audit(*flags, code=1)["findings"]
    after = locked.apply(findings[:1]).audit(*flags, code=0)
    builds = {each["torch"]: each["options"] for each in after["examined"]}
    assert (builds["2.5.1+cpu"], "2.5.1+cu124" in builds) == (["extra cpu"], True)


def test_a_fault_that_takes_two_extras(locker):
    locked = locker().start([], RIVALS)
    (found,) = locked.audit("--os", "linux", code=1)["findings"]
    assert (found["id"], found["options"]) == ("extension-abi", ["extra cpu", "extra vision"])
    locked.apply([found]).audit("--os", "linux", code=0)


def test_poetrys_own_tables(locker):
    text = '[tool.poetry.dependencies]\npython = "~3.11"\ntorch = "2.0.1"\ntorchvision = "*"\n'
    found, builds = found_and_cleared(locker("poetry").write(text), "--gpu", "A100")
    assert (list(found), builds["windows"]) == (["cpu-only-build", "numpy-abi"], "2.0.1+cu117")


def test_an_override_that_would_undo_the_lines_is_named(locker):
    locked = locker().start(
        ["torch==2.0.1", "numpy"], '[tool.uv]\noverride-dependencies = ["numpy>=2"]'
    )
    (found,) = locked.audit("--os", "windows", code=1)["findings"]
    assert "take numpy out of override-dependencies" in found["remedy"]
