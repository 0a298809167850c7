"""Repositories and folders: locked in full, and built in a second step."""

import subprocess
import sys
from functools import partial

import pytest
import tomlkit

from support.packages import commit, git, package, real_setuptools, write_files
from support.wheels import torch_wheel, wheel
from torchproof._records.locks import read_all_locks
from torchproof._store.source.git import GitAddress, git_address


@pytest.fixture
def library(tmp_path, index):
    index.add(torch_wheel("2.5.1"), wheel("helper", "1.0"), wheel("other", "1.0"))
    folder = package(tmp_path / "library", "library", "helper", "torch>=2", code="AT = 1")
    commit(folder)
    return folder


def lock_of(project):
    (lock,) = read_all_locks(project.folder / "envs")
    return lock


def move_on(library):
    write_files(library, {"lib/library.py": "AT = 2"})
    return commit(library, day="2021-06-01")


def test_a_repository_keeps_its_commit_until_an_upgrade(project, library):
    first, address = git(library, "rev-parse", "HEAD"), f"library @ git+{library.as_uri()}@main"
    project.write("check.py", "import helper, library; assert library.AT == 1")
    project.configure(requirements=[address])
    assert project.locked() == {"helper": "1.0", "library": "1.0", "torch": "2.5.1"}
    digest, second = lock_of(project).digest, move_on(library)
    project("cache", "prune")
    project.configure(requirements=[address, "other"])
    project("run")
    assert [source.revision for source in lock_of(project).sources] == [first]
    project.configure(requirements=[address])
    moved = project("lock", "--upgrade-package", "library").stdout
    assert f"moved: library 1.0+g{first[:10]} -> 1.0+g{second[:10]}" in moved
    assert lock_of(project).digest != digest
    project("run", code=1)


def test_plain_pip_installs_both_files(project, library, tmp_path):
    package(project.folder / "vendor é/a b", "vendored", "other")
    project.write("deps.txt", f"torch\ngit+{library.as_uri()}\n./vendor é/a b")
    project("lock", "--from", "deps.txt")
    move_on(library)
    second, first = sorted((project.folder / "envs").glob("*.txt"))
    site = tmp_path / "site"
    for flag, file in (("--require-hashes", first), ("--no-deps", second)):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site]
        subprocess.run([*pip, flag, "-r", file], cwd=project.folder, check=True)
    assert (site / "library.py").read_text() == "AT = 1"
    assert {"helper", "other", "torch", "vendored.py"} <= {path.name for path in site.iterdir()}


def test_an_export_links_only_packages_that_it_holds(project, library, index):
    index.add(wheel("above", "1", requires=["library", "other"]))
    project.configure(requirements=["above", f"library @ git+{library.as_uri()}"])
    project("lock", "--export")
    (export,) = (project.folder / "envs").rglob("pylock*.toml")
    above = next(p for p in tomlkit.parse(export.read_text())["packages"] if p["name"] == "above")
    assert above["dependencies"] == [{"name": "other"}]


def test_a_repositorys_own_sources_join_the_lock(project, library, tmp_path):
    inner = f"library @ git+{library.as_uri()}"
    sources = '[tool.uv.sources]\nsibling = {path = "../b"}'
    package(tmp_path / "mono/a", "outer", inner, "sibling", more=sources)
    package(tmp_path / "mono/b", "sibling", "other")
    commit(tmp_path / "mono")
    project.write("check.py", "import outer, sibling, library, helper, other")
    project.configure(requirements=[f"outer @ git+{(tmp_path / 'mono').as_uri()}#subdirectory=a"])
    project("run")
    lock = lock_of(project)
    assert {s.name: s.subdirectory for s in lock.sources} == {
        "library": "",
        "outer": "a",
        "sibling": "b",
    }
    assert {"library", "sibling"} <= set(lock.needed_by("outer"))
    assert lock.needed_by("sibling") == ["other"]


def test_a_date_takes_the_branch_as_it_was(project, library):
    first = git(library, "rev-parse", "HEAD")
    move_on(library)
    project.configure(requirements=[f"library @ git+{library.as_uri()}"])
    project("lock", "--as-of", "2021-01-01")
    assert lock_of(project).sources[0].revision == first


def test_what_a_repository_declares_is_a_conflict_like_any_other(project, library, index):
    index.add(torch_wheel("1.13.1"))
    project.configure(torch=["1.13.1"], requirements=[f"library @ git+{library.as_uri()}"])
    assert "These resolve: torch 2.5.1" in project("lock", code=1).stderr


def test_no_other_torch_is_offered_for_a_conflict_with_a_repository(project, library, index):
    index.add(torch_wheel("2.4.1"), wheel("library", "2.0"))
    project.configure(requirements=["library>=2", f"library @ git+{library.as_uri()}"])
    assert "torch 2.4.1" not in project("lock", code=1).stderr


def test_an_outage_makes_a_new_lock_partial_and_costs_an_old_one_nothing(project, library):
    project.write("deps.txt", f"torch\ngit+{library.as_uri()}")
    lock = partial(project, "lock", "--from", "deps.txt")
    away = library.rename(library.with_name("away"))
    assert "left out: deps.txt:2" in lock(code=1).stdout
    away.rename(library)
    lock(code=1)  # it stays until an upgrade
    lock("--upgrade")
    whole = project.locks
    library.rename(away)
    lock("--upgrade", code=3)
    assert project.locks == whole


@pytest.mark.parametrize(
    ("address", "code", "said"),
    [
        ("git+{}@nope", 2, 'no branch, tag or commit "nope"'),
        ("git+{}#subdirectory=lib", 2, "holds no pyproject.toml"),
        ("git+{}-gone", 3, "git can't fetch it"),
        ("hg+{}", 2, "only git repositories"),
        ("./missing", 2, "that folder is not there"),
    ],
)
def test_a_configs_source_is_never_left_out(project, library, address, code, said):
    project.configure(requirements=[f"library @ {address.format(library.as_uri())}"])
    assert said in project("lock", code=code).stderr
    assert project.locks == {}


def test_a_folder_is_built_as_it_is_now(project, library):
    folder = package(project.folder / "ops", "ops", code="AT = 1")
    project.write("check.py", "import ops; assert ops.AT == 1")
    project.configure(requirements=["ops @ ./ops"])
    project("run")
    write_files(folder, {"lib/ops.py": "AT = 2"})
    project("lock", "--check")
    project("run", code=1)
    package(folder, "ops", "other")
    assert "what ops needs has changed" in project("lock", "--check", code=1).stdout
    assert "other" in project.locked()


def test_the_second_file_is_checked_rewritten_and_removed(project, library):
    project.configure(requirements=[f"library @ git+{library.as_uri()}"])
    project("lock")
    (second,) = (project.folder / "envs").glob("*.source.txt")
    text = second.read_text()
    second.unlink()
    project("lock", "--check", code=1)
    move_on(library)
    project("lock")
    assert second.read_text() == text
    project.configure()
    project("lock")
    assert not second.exists()


def test_a_setup_py_is_asked_with_no_torch(project, library, index, tmp_path):
    index.add(*real_setuptools())
    script = """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        setup(name="ops", version=torch.__version__, install_requires=open("needs").read(),
              setup_requires=["torch>=1"], ext_modules=[CUDAExtension("ops", ["a.cu"])],
              cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)})
    """
    write_files(project.folder / "ops", {"setup.py": script, "needs": "other", "a.cu": ""})
    before = sorted(project.folder.glob("ops/**/*"))
    project.configure(requirements=["ops @ ./ops"])
    packages = project.locked()
    assert (packages["ops"], packages["other"], "setuptools" in packages) == ("2.5.1", "1.0", True)
    assert sorted(project.folder.glob("ops/**/*")) == before
    assert (lock_of(project).sources[0].in_cell, lock_of(project).sources[0].compiles) == (
        True,
        "cuda",
    )


@pytest.mark.parametrize(
    ("text", "location", "ref", "subdirectory"),
    [
        (
            "git+https://example.org/a/b.git@feature/x#egg=b",
            "https://example.org/a/b.git",
            "feature/x",
            "",
        ),
        (
            "git+https://me:hunter2hunter2@example.org/b#subdirectory=c/d/",
            "https://example.org/b",
            "",
            "c/d",
        ),
        ("git+https://${TOKEN}@example.org/b@v1", "https://${TOKEN}@example.org/b", "v1", ""),
        ("git+ssh://git@example.org/a/b@v1", "ssh://git@example.org/a/b", "v1", ""),
        ("git+git@example.org:a/b.git@v1", "ssh://git@example.org/a/b.git", "v1", ""),
        ("git://example.org/b", "git://example.org/b", "", ""),
        ("git+file:///srv/b@v1", "file:///srv/b", "v1", ""),
    ],
)
def test_an_address_is_kept_without_its_secret(text, location, ref, subdirectory):
    address = git_address(text)
    assert (address.location, address.ref, address.subdirectory) == (location, ref, subdirectory)
    assert GitAddress(location).location == location
