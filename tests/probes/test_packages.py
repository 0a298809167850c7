"""The `packages` probe, in an environment of tiny packages."""

import json
import subprocess
import sys

import pytest

from support.fake_torch import host_with
from support.miniature import Miniature
from support.wheels import wheel
from torchproof._doctor.doctor import locate
from torchproof._probing.checklist import Checklist, Use, failures
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import probes_folder


@pytest.fixture
def site(tmp_path):
    return Miniature.create(tmp_path / "env")


def package(name, init="", scripts="", requires=(), **modules):
    files = {f"{name}/{module}.py": text for module, text in modules.items()}
    files |= {f"{name}/__init__.py": init}
    files |= {f"{name}-1.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n"}
    return wheel(name, "1", files=files, requires=requires)


def probed(site, *packages, uses=(), fixed=(), gpus=0):
    environment = locate(str(site.root))
    probe = Checklist(packages, fixed, tuple(Use(*use, "app.py:1") for use in uses)).probe
    variables = probe_variables(environment, scrub=True)
    return run_probes([probe], environment, host_with(gpus), variables=variables)[0]


def test_each_package_has_its_own_process_and_a_failure_names_who_had_a_part(site):
    alone = "import sys\nassert not hasattr(sys, 'seen')\nsys.seen = True"
    site.add(package("one", alone), package("two", alone), package("base"))
    site.add(package("old", "from base import gone"))
    assert (probed(site, "one", "two").outcome, probed(site).outcome) == ("pass", "skipped")
    result = probed(site, "old", "one")
    assert result.outcome == "fail"
    assert result.reason == "import old: ImportError: cannot import name 'gone' from 'base'"
    assert [(f.package, f.involved) for f in failures(result)] == [("old", ("base", "old"))]
    assert "<env>" in result.log


def test_modules_are_found_by_the_records_and_stray_ones_are_left_alone(site):
    files = {"tests/__init__.py": "1/0", "space/inner/__init__.py": "raise KeyError('inner')"}
    site.add(wheel("py-other", "1", files=files)).remove("py_other")
    record = next(site.site.glob("py_other*/RECORD"))
    record.write_text("".join(f"{name},,\n" for name in files))
    site.add(wheel("named", "1", files={"junk.py": "1/0"}))
    assert probed(site, "py-other", "named").reason == "import space.inner: KeyError: 'inner'"


def test_console_scripts_count_unless_they_are_optional(site):
    site.add(
        package("tool", scripts="tool = tool.cli:main", cli="import pkg_resources"),
        package("marked", scripts="d = marked.d:main [d]", d="1/0"),
        package("extra", scripts="x = extra.x:main", x="import web"),
        package("eager", scripts="e = eager.e:main\nf = eager.gone:main", e="raise SystemExit(2)"),
    )
    (failure,) = failures(probed(site, "tool", "marked", "extra", "eager"))
    assert (failure.module, failure.missing) == ("tool.cli", "pkg_resources")


def test_what_the_host_lacks_is_named_and_is_no_failure(site):
    def lacking(name, library):
        return package(name, f"raise ImportError('{library}: cannot open shared object file')")

    site.add(lacking("fast", "libcuda.so.1"), lacking("seen", "libGL.so.1"))
    site.add(lacking("torchy", "libcudart.so.11.0"), lacking("flow", "libcublas.so.9.0"))
    result = probed(site, "fast", "seen", "flow")
    assert result.outcome == "pass"
    assert "not checked here: fast needs a GPU (libcuda.so); seen needs a display" in result.reason
    assert probed(site, "fast", gpus=1).outcome == probed(site, "torchy").outcome == "fail"


def test_an_import_gets_no_network_and_no_real_home(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write = "import pathlib\n(pathlib.Path.home() / 'settings').touch()"
    # Only a numeric address is taken, so nothing is looked up even if the guard were gone.
    fetch = "import socket\nsocket.getaddrinfo('models.invalid', 0, flags=socket.AI_NUMERICHOST)"
    result = probed(site.add(package("keen", write), package("online", fetch)), "keen", "online")
    assert (result.outcome, result.details["unchecked"]) == ("pass", ["online needs the network"])
    assert not (tmp_path / "settings").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_crash_fails_and_a_kill_is_the_hosts(site):
    site.add(package("crashes", "import os; print('no libcuda.so.1'); os.abort()"))
    site.add(package("killed", "import os; os.kill(os.getpid(), 9)"))
    assert probed(site, "crashes").reason == "import crashes: the process died with exit code -6"
    result = probed(site, "killed")
    assert (result.outcome, result.details["host_fault"]) == ("error", "killed-from-outside")


def test_the_projects_names_are_followed_through_modules_only(site):
    site.add(package("lib", "class Thing: pass", sub="x = 1"))
    there = [("lib", "lib.Thing.set_later", "needed"), ("lib", "lib.sub.x", "needed")]
    assert probed(site, uses=there).outcome == "pass"
    result = probed(site, uses=[*there, ("lib", "lib.sub.y", "needed")])
    assert result.reason.startswith("app.py:1 needs lib.sub.y: AttributeError")
    assert failures(result)[0].involved == ("lib",)


@pytest.mark.parametrize(
    ("use", "fixed", "outcome"),
    [
        (("lib", "lib.gone", "needed"), ("lib",), "fail"),
        (("lib", "lib.gone", "used"), (), "fail"),
        (("lib", "lib.gone", "used"), ("lib",), "pass"),
        (("lib", "lib.gone", "stray"), (), "pass"),
        (("lib", "lib.gone", "if-installed"), (), "fail"),
        (("absent", "", "needed"), (), "fail"),
        (("absent", "", "if-installed"), (), "pass"),
        (("pkg_resources", "", "if-installed"), (), "fail"),
        (("absent", "", "used"), (), "pass"),
    ],
)
def test_a_miss_counts_by_its_weight_and_is_told_either_way(site, use, fixed, outcome):
    result = probed(site.add(package("lib")), uses=[use], fixed=fixed)
    assert result.outcome == outcome
    assert f"app.py:1 needs {use[1] or use[0]}" in result.reason


def test_by_hand_it_checks_what_nothing_else_requires(site):
    site.add(package("top", requires=["under"]), package("under", "1/0"))

    def by_hand(*names):
        command = [locate(str(site.root)).python, probes_folder() / "check_packages.py", *names]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout[done.stdout.index("{\n") :])["reason"]

    assert by_hand() == (0, "")
    assert by_hand("Under") == (1, "import under: ZeroDivisionError: division by zero")
    assert by_hand("nowhere") == (1, "not installed: nowhere")


def test_a_pinned_package_that_trips_over_an_open_one_counts(site):
    site.add(package("light", loggers="from base import gone"), package("base"))
    uses = [("light.loggers", "", "used")]
    assert probed(site, uses=uses, fixed=("light",)).outcome == "fail"
    assert probed(site, uses=uses, fixed=("light", "base")).outcome == "pass"


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("from os import NVMLError", "fail"),
        ("try: raise OSError('libcuda.so.1')\nexcept OSError: from os import gone", "fail"),
        ("import argparse\nargparse.ArgumentParser().parse_known_args()", "pass"),
        ("raise ImportError(\"The 'spell' C library was not found\")", "pass"),
        ("raise ImportError('Unable to find codes shared library')", "pass"),
    ],
)
def test_what_is_the_locks_fault(site, code, outcome):
    assert probed(site.add(package("one", code)), "one").outcome == outcome


def test_a_bare_extension_is_imported_after_torch(site):
    lacking = "raise ImportError('libc10.so: cannot open shared object file')"
    site.add(package("bare", f"import sys\nif 'torch' not in sys.modules: {lacking}"))
    site.add(package("torch"), package("broken", lacking))
    assert (probed(site, "bare").outcome, probed(site, "broken").outcome) == ("pass", "fail")
