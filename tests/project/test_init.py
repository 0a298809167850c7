from support.cli import PYTHON, torchproof
from support.projects import write
from torchproof._config.load import load_config


def test_the_starting_config_asks_for_one_cell_of_this_host(tmp_path):
    torchproof("init", cwd=tmp_path, code=0)
    [request] = load_config(tmp_path / "torchproof.toml").requests
    assert (request.python, request.torch, request.requirements) == (PYTHON, "latest", ("numpy",))


def test_files_are_named_from_the_configs_folder_and_settle_the_rest(tmp_path):
    path = write(tmp_path, "torch==2.1.2", "my é.txt")
    torchproof("init", "--from", path.name, "--config", "ci/t.toml", cwd=tmp_path, code=0)
    [request] = load_config(tmp_path / "ci/t.toml").requests
    assert [file.resolve() for file in request.from_files] == [path.resolve()]
    assert (request.python, request.torch) == (None, None)
    assert "my é.txt:1: torch==2.1.2" in (tmp_path / "ci/t.toml").read_text("utf-8")


def test_nothing_is_overwritten_hidden_or_written_from_a_bad_file(tmp_path):
    config = write(tmp_path, "[tool.torchproof.matrix]\ntorch = '2.1.2'", "pyproject.toml")
    before = config.read_bytes()
    for flags in ([], ["--config", config], ["--from", "missing", "--config", "new.toml"]):
        torchproof("init", *flags, cwd=tmp_path, code=2)
    assert (list(tmp_path.iterdir()), config.read_bytes()) == ([config], before)


def test_a_package_gets_its_extra_its_tests_and_a_range_of_torch(tmp_path):
    script = (
        "setup(name='mine', install_requires=['torch>=2.2'], extras_require={'tests': ['pytest']})"
    )
    write(tmp_path, f"from setuptools import setup\n{script}", "setup.py")
    write(tmp_path, "import mine, numpy, pytest, unheard_of", "tests/test_it.py")
    torchproof("init", cwd=tmp_path, code=0)
    config = load_config(tmp_path / "torchproof.toml")
    oldest, _, newest = config.requests
    assert (oldest.project.extras, oldest.requirements, newest.torch) == (
        ("tests",),
        ("numpy",),
        "latest",
    )
    assert oldest.torch.startswith("2.")
    assert [" ".join(command.argv) for command in config.commands] == ["python -m pytest -q"]


def test_what_its_own_tool_would_not_install_is_only_locked(tmp_path):
    path = write(
        tmp_path, "[project]\nname = 'a'\ndependencies = ['b']\n[tool.uv]", "pyproject.toml"
    )
    torchproof("init", cwd=tmp_path, code=0)
    [request] = load_config(tmp_path / "torchproof.toml").requests
    assert (request.project, request.from_files) == (None, (path,))
