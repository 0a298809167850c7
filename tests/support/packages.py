"""Packages as source: folders, git repositories and archives. Most need no build tools."""

import io
import json
import subprocess
import tarfile
import textwrap
from importlib.metadata import distribution

from support.wheels import Wheel, wheel

# A whole build backend. `facts.json` has the metadata, and `before.py` runs as a setup.py would.
BACKEND = """
import json, os, zipfile
FACTS = json.load(open("facts.json"))
NAME = FACTS["name"].replace("-", "_")
INFO = NAME + "-" + FACTS["version"] + ".dist-info"
METADATA = "Metadata-Version: 2.1\\nName: %(name)s\\nVersion: %(version)s\\n" % FACTS
METADATA += "".join("Requires-Dist: %s\\n" % each for each in FACTS["needs"])

def _write(folder, files):
    made = {}
    exec(open("before.py").read(), made)
    files = {**files, **made.get("FILES", {}), INFO + "/METADATA": METADATA}
    files[INFO + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[INFO + "/RECORD"] = "".join(name + ",,\\n" for name in [*files, INFO + "/RECORD"])
    name = INFO[:-10] + "-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return _write(folder, {NAME + ".py": open("lib/" + NAME + ".py").read()})

def build_editable(folder, config_settings=None, metadata_directory=None):
    return _write(folder, {NAME + ".pth": os.path.abspath("lib")})
"""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return folder


def package(folder, name, *needs, version="1.0", code="", tools=(), before="", more=""):
    """Its module is under lib/, so only an installed one can be imported."""
    pyproject = f"""
[build-system]
requires = {json.dumps(list(tools))}
build-backend = "backend"
backend-path = ["."]
[project]
name = "{name}"
version = "{version}"
dependencies = {json.dumps(needs)}
{more}
"""
    files = {"pyproject.toml": pyproject, "backend.py": BACKEND, "before.py": before}
    files["facts.json"] = json.dumps({"name": name, "version": version, "needs": needs})
    return write_files(folder, files | {f"lib/{name.replace('-', '_')}.py": code})


def git(folder, *arguments, day="2020-06-01"):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    command = ["env", f"GIT_COMMITTER_DATE={day}T12:00Z", "git", *who, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(folder, **options):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=change", **options)
    return git(folder, "rev-parse", "HEAD")


def archive(folder, name, version="1.0", needs=None):
    """The folder as a source archive. With `needs`, it records them as setuptools long did."""
    stem = f"{name.replace('-', '_')}-{version}"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    write_files(folder, {"PKG-INFO": head})
    if needs is not None:
        info = f"{name.replace('-', '_')}.egg-info"
        write_files(folder, {f"{info}/PKG-INFO": head, f"{info}/requires.txt": needs})
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tarred:
        tarred.add(folder, stem)
    return Wheel(name, version, f"{stem}.tar.gz", buffer.getvalue())


def real_setuptools():
    return [_repacked("setuptools"), _repacked("wheel")]


def _repacked(name):
    installed = distribution(name)
    kept = (f for f in installed.files if f.suffix != ".pyc" and not {"tests", ".."} & {*f.parts})
    records = ("METADATA", "RECORD", "WHEEL", "INSTALLER", "REQUESTED")
    own = (f for f in kept if not (f.parts[0].endswith("-info") and f.name in records))
    return wheel(name, installed.version, files={f.as_posix(): f.read_binary() for f in own})
