import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.cli import torchproof
from torchproof._system.shell import command_line

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
WORDS = st.lists(st.text("ab \"'$`\\!*?<>|&;#~(){}[]%=é\n", max_size=8), min_size=1, max_size=8)
ODD = 'it\'s $HOME `id` "x"'


def words_in_sh(line, **variables):
    script = f"printf '%s\\0' {line}"
    printed = subprocess.check_output(["/bin/sh", "-c", script], env=variables)
    return printed.decode().split("\0")[:-1]


@posix_only
@settings(max_examples=40)
@given(WORDS, st.booleans())
def test_sh_reads_back_the_same_words(words, portable):
    assert words_in_sh(command_line(words, "linux", portable=portable)) == words


@posix_only
@pytest.mark.parametrize("portable", [True, False])
def test_only_a_variable_in_an_address_is_filled_in(portable):
    words = ["https://example.org/${T}/a b", "https://example.org/${T}/$T", "${T}"]
    read = words_in_sh(command_line(words, "linux", portable=portable), T="x")
    assert read == ["https://example.org/x/a b", "https://example.org/x/$T", "${T}"]


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\py\python.exe", r"C:\py\python.exe"),
        ("C:\\my env\\", '"C:\\my env\\\\"'),
        ('a; os_name == "nt"', '"a; os_name == ""nt"""'),
        ("%PATH%", '""^%"PATH%"'),
        ("https://example.org/${T}/a%2Bb", '"https://example.org/%T%/a%2Bb"'),
    ],
)
def test_words_for_cmd(word, quoted):
    assert command_line([word], "windows") == quoted


@posix_only
def test_the_commands_print_a_users_path_so_that_it_can_be_pasted(tmp_path):
    def printed(*arguments):
        return torchproof(*arguments, cwd=tmp_path, code=0).stdout

    line = printed("init", "--config", ODD).partition("Next: `")[2].partition("`, then")[0]
    assert words_in_sh(line) == ["torchproof", "plan", "--config", ODD]
    line = printed("probe-kit", "--output", f"{ODD}.py").splitlines()[1]
    assert words_in_sh(line)[1] == f"{ODD}.py"
    flags = ["--gpu", "none", "--os", "linux", "--source", "pypi", "--output", f"{ODD} dir"]
    line = printed("pick", *flags).partition("Hashed lock: ")[2].splitlines()[0]
    assert words_in_sh(line)[-1] == json.loads(printed("pick", *flags, "--json"))["lock"]
