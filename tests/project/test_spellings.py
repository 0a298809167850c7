"""However a file is saved or spelled, it means the same; and no text crashes a reader."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cli import shared
from support.projects import draft_of, required, wishes
from torchproof._errors import InputError
from torchproof._project.reading import canonical_text, read_project
from torchproof._system.files import read_text

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")

names = st.from_regex(r"pkg(-[a-z]{1,4}){1,2}", fullmatch=True)
versions = st.tuples(*[st.integers(0, 30)] * 3).map(lambda parts: ".".join(map(str, parts)))
clauses = st.tuples(st.sampled_from(["==", ">=", "<"]), versions)
packages = st.dictionaries(names, clauses, min_size=1, max_size=6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("spellings") / "deps"


def meaning(path, text, encoding="utf-8", newline="\n"):
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    return canonical_text(read_project([path]))


def in_every_format(wanted):
    lines = [f"{name}{operator}{version}" for name, (operator, version) in wanted.items()]
    table = [f'{name} = "{operator}{version}"' for name, (operator, version) in wanted.items()]
    return [
        "\n".join(lines),
        f"[project]\ndependencies = {json.dumps(lines)}",
        f"[dependency-groups]\ndev = {json.dumps(lines)}",
        "\n".join(["[tool.poetry.dependencies]", *table]),
        "\n".join(["[packages]", *table]),
        "\n  ".join(["[options]\ninstall_requires =", *lines]),
        "\n  - ".join(["dependencies:\n- pip:", *lines]),
        "\n- ".join(["dependencies:", *lines]),
    ]


@given(packages, st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_every_format_gives_back_what_was_written(path, wanted, encoding, newline):
    expected = [f"{name}{''.join(wanted[name])}" for name in sorted(wanted)]
    for text in in_every_format(wanted):
        meaning(path, f"# é\n{text}\n", encoding, newline)
        assert required(draft_of(path)) == expected, text


@given(packages, st.randoms())
def test_order_case_spaces_and_comments_mean_nothing(path, wanted, random):
    lines = [
        f" {name.upper().replace('-', random.choice('-_.'))} {operator} {version}.0\t# why\n"
        for name, (operator, version) in wanted.items()
    ]
    random.shuffle(lines)
    assert meaning(path, "\n".join(lines)) == meaning(path, in_every_format(wanted)[0])


@given(packages)
def test_another_version_means_something_else(path, wanted):
    name, (operator, version) = next(iter(wanted.items()))
    changed = wanted | {name: (operator, f"{version}.1")}
    for before, after in zip(in_every_format(wanted), in_every_format(changed), strict=True):
        assert meaning(path, before) != meaning(path, after)


FRAGMENTS = (
    *("torch", "python", "pip:", "numpy", "==", "=", ">=", "^", "~", "1.2", "3", "+cu118", ".*"),
    *("-r ", "-e ", "-f ", "git+", "file://", "https://", " @ ", "./", ";", "os_name", "::"),
    *("[", "]", "{", "}", '"', "'", "\\", "#", " ", "\n", "- ", ",", "|", "*", "&a", "é", ".whl"),
)
FRAMES = (
    "{}",
    "dependencies:\n- {}",
    "a=1=b\n{}",
    "[project]\ndependencies = ['{}']",
    "[project]\nrequires-python = '{}'",
    "[tool.poetry.dependencies]\ntorch = '{}'",
    "[tool.poetry.dependencies]\npython = '{}'",
    "[packages]\nx = {{markers = '{}'}}",
    "[options]\ninstall_requires = {}",
)


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join))
def test_any_text_is_read_or_refused(path, text):
    for frame in FRAMES:
        with contextlib.suppress(InputError):
            assert meaning(path, frame.format(text))
            draft_of(path)
            wishes(path).allows_python("3.11")


def test_real_files_saved_in_other_ways(tmp_path):
    samples = sorted(shared("projects").glob("*/*"))
    assert samples
    for sample in samples:
        expected, text = canonical_text(read_project([sample])), read_text(sample)
        for included in re.findall(r"(?m)^-r (\S+)", text):
            (tmp_path / included).write_bytes(sample.with_name(included).read_bytes())
        for encoding in ENCODINGS:
            assert meaning(tmp_path / "deps", text, encoding, "\r\n") == expected, sample


def test_text_pasted_from_a_web_page(path):
    for text in in_every_format({"tqdm": ("==", "4.66.4")}):
        pasted = f"```text\n{text}\u200b\n```\n".replace(" ", "\xa0")
        assert meaning(path, pasted) == meaning(path, text)
