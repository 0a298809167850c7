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
