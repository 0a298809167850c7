import subprocess
import sys

import pytest

from torchproof._cli.main import COMMANDS, build_parser

HEAVY = {"requests", "rattler", "jinja2", "pypi_simple", "submitit", "elftools", "ruamel.yaml"}
LIST_MODULES = """
import contextlib, io, sys
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    {}
print(*sys.modules)
"""


def heavy_imports(code):
    output = subprocess.check_output([sys.executable, "-c", LIST_MODULES.format(code)], text=True)
    return HEAVY & set(output.split())


@pytest.mark.parametrize(
    "code",
    [
        "from torchproof._cli.main import build_parser; build_parser().parse_args(['--help'])",
        "from torchproof._cli.main import main; main(['pick', '--gpu', 'A100', '--os', 'linux'])",
        "import torchproof.nox",
    ],
)
def test_nothing_heavy_is_imported(code):
    assert heavy_imports(code) == set()


def test_the_check_sees_a_heavy_import():
    assert heavy_imports("import torchproof._index.net") == {"requests"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as exit_:
        build_parser([command]).parse_args([command, "--help"])
    assert exit_.value.code == 0
    assert f"usage: torchproof {command}" in capsys.readouterr().out
