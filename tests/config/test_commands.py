import json

import pytest

from torchproof._config.load import load_config
from torchproof._config.project_name import project_name
from torchproof._errors import InputError
from torchproof._model.config import Command
from torchproof._probing.selection import named_probes


def load(folder, value, name="tests", probes="[]"):
    path = folder / "torchproof.toml"
    entry = f"{json.dumps(name)} = {json.dumps(value)}"
    path.write_text(f'[matrix]\ntorch = "latest"\nprobes = {probes}\n[commands]\n{entry}\n')
    return load_config(path)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("pytest -q", ["pytest", "-q"]),
        ("pytest -k 'a and (b or c)' t.py::x[1]", ["pytest", "-k", "a and (b or c)", "t.py::x[1]"]),
        ('python -c "import a; print(1 > 0)"', ["python", "-c", "import a; print(1 > 0)"]),
        ("sh -c 'a && b $HOME'", ["sh", "-c", "a && b $HOME"]),
        (
            "env A=1 pytest --ignore-glob=*_gpu.py",
            ["env", "A=1", "pytest", "--ignore-glob=*_gpu.py"],
        ),
        ('grep "a$" \\; a\\ b', ["grep", "a$", ";", "a b"]),
        ("fetch http://localhost/a?b=1", ["fetch", "http://localhost/a?b=1"]),
        ("pytest \\\n  -q\n", ["pytest", "-q"]),
        (["pytest", "-v", "-v", " $A ", "", ";"], ["pytest", "-v", "-v", " $A ", "", ";"]),
    ],
)
def test_a_command_is_split_as_a_shell_would(tmp_path, written, words):
    assert load(tmp_path, written).commands == (Command("tests", tuple(words)),)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("make && pytest", "`&&` is for a shell"),
        ("pytest|tee out", "`|` is for a shell"),
        ("pytest 2>&1", "`2>&1` is for a shell"),
        ("make\npytest", "a second line"),
        ("CUDA_VISIBLE_DEVICES=0 pytest", "start the command with `env`"),
        ('pytest "$DATA/x"', "`$DATA`"),
        ("pytest tests/test_*.py", "`tests/test_*.py`"),
        ("pytest ~/tests", "`~/tests`"),
        ("pytest # all", "`#`"),
        ("python tests\\run.py", "paths with /"),
        ("pytest -k 'a", "never closed"),
        ("pytest\u00a0-q", "unusual space, U+00A0"),
        ("  ", "empty"),
        ([], "empty"),
        ([""], "empty"),
        (["pytest -q", "flake8"], "A list is one command"),
        (["make", "&&", "pytest"], "`&&`"),
        (["pytest", "-n", 4], "list of texts"),
        (True, "must be text"),
        ("pytest \0", "NUL"),
    ],
)
def test_what_would_not_run_as_meant_is_refused_with_its_place(tmp_path, written, message):
    with pytest.raises(InputError) as refused:
        load(tmp_path, written)
    assert message in str(refused.value)
    assert "torchproof.toml:5: commands.tests" in str(refused.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("command", "after --"),
        ("numpy", "built-in probe"),
        ("smoke", "under `probes` too"),
        ("../up", "letters, digits"),
        ("fail-on", "Move it above the first table"),
    ],
)
def test_a_name_must_be_its_own(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        named_probes(load(tmp_path, "pytest", name, probes='["smoke"]'))


def test_in_a_pyproject(tmp_path):
    path = tmp_path / "pyproject.toml"
    path.write_text('[tool.torchproof]\nmatrix.torch = "2.1"\n[tool.torchproof.commands]\na = "b"')
    assert load_config(path).commands == (Command("a", ("b",)),)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"pyproject.toml": '[project]\nname = "a"', "setup.cfg": "[metadata]\nname = b"}, "a"),
        ({"pyproject.toml": '[tool.poetry]\nname = "a\\u0007\\nb"'}, "a b"),
        ({"pyproject.toml": "[project", "setup.cfg": "[metadata]\nname = b"}, "b"),
        ({"setup.py": "raise SystemExit\nsetuptools.setup(name='c')"}, "c"),
        ({"setup.py": "NAME = 'd'\nif True:\n  setup(name=NAME)"}, "d"),
        ({"setup.py": "print 'old'", "PKG-INFO": "Metadata-Version: 1.1\nName: e\n"}, "e"),
        ({"pyproject.toml": "[project]\nname = 3", "setup.py": "setup(name=f())"}, "folder"),
    ],
)
def test_the_projects_name(tmp_path, files, name):
    (tmp_path / "folder").mkdir()
    for filename, text in files.items():
        (tmp_path / "folder" / filename).write_text(text)
    assert project_name(tmp_path / "folder") == name
