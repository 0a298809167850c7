"""uv.lock, poetry.lock and pylock.toml as the files that a lock is made from."""

import pytest

from support.cli import PYTHON, torchproof
from support.projects import draft_of, mentions, required, wishes, write
from support.wheels import torch_wheel, wheel
from torchproof._errors import InputError
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import Target
from torchproof._project.foreign.markers import marker_for
from torchproof._project.reading import canonical_text, read_project
from torchproof._project.wishes import applies

COMMIT = "0123456789" * 4

# One project in each format. It needs torch, and with that colorama on Windows; tool with its
# extra, and with that a helper that differs by Python; clip from git; and pytest to develop.
UV = f"""
    version = 1
    requires-python = ">=3.10"

    [[package]]
    name = "demo"
    source = {{ editable = "." }}
    dependencies = [{{ name = "torch" }}, {{ name = "tool", extra = ["x"] }}, {{ name = "clip" }}]
    optional-dependencies.docs = [{{ name = "sphinx" }}]
    dev-dependencies.dev = [{{ name = "pytest" }}]

    [[package]]
    name = "torch"
    version = "2.5.1+cu118"
    source = {{ registry = "https://example.org/whl/cu118" }}
    dependencies = [{{ name = "colorama", marker = "sys_platform == 'win32'" }}]

    [[package]]
    name = "tool"
    version = "1.0"
    source = {{ registry = "https://example.org/simple" }}
    optional-dependencies.x = [
      {{ name = "helper", version = "1.0", marker = "python_full_version < '3.11'" }},
      {{ name = "helper", version = "2.0", marker = "python_full_version >= '3.11'" }},
    ]
    optional-dependencies.unasked = [{{ name = "sphinx" }}]

    [[package]]
    name = "clip"
    version = "1.0"
    source = {{ git = "https://example.org/clip?subdirectory=py&rev=main#{COMMIT}" }}
""" + "".join(
    f"""
    [[package]]
    name = "{name}"
    version = "{version}"
    source = {{ registry = "https://example.org/simple" }}
    """
    for name, version in [
        ("colorama", "0.4"),
        ("helper", "1.0"),
        ("helper", "2.0"),
        ("pytest", "8.0"),
        ("sphinx", "7.0"),
    ]
)


def poetry(format, **more):
    origins = {
        "torch": 'source = { type = "legacy", url = "https://example.org/whl/cu118" }',
        "clip": 'source = { type = "git", url = "https://example.org/clip", reference = "main", '
        f'resolved_reference = "{COMMIT}", subdirectory = "py" }}',
    }
    pins = "torch-2.5.1+cu118 tool-1.0 clip-1.0 colorama-0.4 helper-1.0 helper-2.0 pytest-8.0"
    text = ""
    for pin in [*pins.split(), "sphinx-7.0"]:
        name, version = pin.split("-")
        own = more.get(name + version[0], more.get(name, more.get("other", "")))
        text += f'[[package]]\nname = "{name}"\nversion = "{version}"\npython-versions = "*"\n'
        text += f"{origins.get(name, '')}\n{own}\n"
    text += f'[extras]\ndocs = ["sphinx"]\n[metadata]\nlock-version = "{format}"\n'
    return text + 'python-versions = "^3.10"\ncontent-hash = "0"\n'


MAIN = 'groups = ["main"]\n'
POETRY = poetry(
    "2.1",
    other=MAIN,
    colorama='groups = ["main", "dev"]\n'
    "markers = { main = \"sys_platform == 'win32'\", dev = \"os_name == 'nt'\" }",
    helper1=MAIN + "markers = \"python_version == '3.10'\"",
    helper2=MAIN + "markers = \"python_version >= '3.11'\"",
    pytest='groups = ["dev"]',
    sphinx=MAIN + "markers = 'extra == \"docs\"'",
)
OLD_POETRY = poetry(
    "2.0",
    torch="dependencies.colorama = { version = '*', markers = \"sys_platform == 'win32'\" }",
    colorama="dependencies.torch = '*'",  # a cycle, as of torch 2.0 and triton
    tool="""extras.x = ["helper (>=1)"]
        dependencies.helper = [
          { version = "<2", optional = true, markers = "python_version < '3.11' and extra == 'x'" },
          { version = "^2.0", optional = true, markers = "python_version >= '3.11'" },
        ]""",
    pytest="dependencies.tool = { version = '*', extras = ['x'] }",
    sphinx="optional = true",
)


def entry(name, version, marker="", folder="files"):
    url = f"https://example.org/{folder}/{name}-{version.replace('+', '%2B')}-py3-none-any.whl"
    return f"""
    [[packages]]
    name = "{name}"
    marker = "{marker}"
    wheels = [{{ url = "{url}", hashes = {{}} }}]
    """


PYLOCK = f"""
    lock-version = "1.0"
    requires-python = ">=3.10"
    extras = ["docs"]
    default-groups = ["dev"]
    {entry("torch", "2.5.1+cu118", folder="whl/cu118")}
    {entry("tool", "1.0")}
    {entry("colorama", "0.4", "sys_platform == 'win32'")}
    {entry("helper", "1.0", "python_version < '3.11'")}
    {entry("helper", "2.0", "python_version >= '3.11'")}
    {entry("pytest", "8.0", "'dev' in dependency_groups")}
    {entry("sphinx", "7.0", "'docs' in extras")}
    [[packages]]
    name = "clip"
    [packages.vcs]
    type = "git"
    url = "https://example.org/clip"
    commit-id = "{COMMIT}"
    subdirectory = "py"
"""

LOCKS = {"uv": UV, "poetry": POETRY, "old poetry": OLD_POETRY, "pylock": PYLOCK}
each_format = pytest.mark.parametrize("text", LOCKS.values(), ids=LOCKS)


@each_format
def test_each_target_gets_its_own_pins(tmp_path, text):
    path = write(tmp_path, text)
    assert required(draft_of(path)) == ["helper==2.0", "pytest==8.0", "tool==1.0"]
    on_windows = draft_of(path, "windows", "3.10")
    assert required(on_windows) == ["colorama==0.4", "helper==1.0", "pytest==8.0", "tool==1.0"]
    assert mentions(on_windows.notes, "extra docs: not locked")


@each_format
def test_torch_its_index_the_pythons_and_a_commit(tmp_path, text):
    path = write(tmp_path, text)
    wished, project = wishes(path), read_project([path])
    assert (wished.torch, wished.variant.value) == ("==2.5.1", "cu118")
    assert (wished.allows_python("3.10"), wished.allows_python("3.9")) == (True, False)
    assert [h.url for h in project.indexes if h.kind == "pytorch"] == ["https://example.org/whl"]
    assert [(each.name, each.target) for each in project.unlockable] == [
        ("clip", f"git+https://example.org/clip@{COMMIT}#subdirectory=py")
    ]


@each_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, text, encoding):
    path = write(tmp_path, text)
    clean = canonical_text(read_project([path]))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert canonical_text(read_project([path])) == clean


@pytest.mark.parametrize(
    ("text", "settings", "pins"),
    [
        (UV, "[tool.uv]\ndefault-groups = []", ["helper==2.0", "tool==1.0"]),
        (POETRY, "[tool.poetry.group.dev]\noptional = true", ["helper==2.0", "tool==1.0"]),
        (
            OLD_POETRY,
            "[tool.poetry.dependencies]\ntorch = '*'\ncolorama = '*'\n"
            "pytest = { version = '*', platform = 'darwin' }",
            ["colorama==0.4"],
        ),
    ],
    ids=["uv", "poetry", "old poetry"],
)
def test_the_pyproject_beside_it_says_what_is_asked_for(tmp_path, text, settings, pins):
    write(tmp_path, settings, "pyproject.toml")
    assert required(draft_of(write(tmp_path, text))) == pins


def test_a_guess_at_an_old_poetry_projects_own_needs_is_told(tmp_path):
    assert mentions(draft_of(write(tmp_path, OLD_POETRY)).notes, "no pyproject.toml is beside it")


def test_an_extra_is_added_for_its_torch(tmp_path):
    text = POETRY.replace('cu118" }\n', 'cu118" }\nmarkers = "extra == \'docs\'"\n')
    path = write(tmp_path, text)
    assert wishes(path).torch == "==2.5.1"
    assert mentions(draft_of(path).notes, "extra docs: locked too")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (UV.rpartition("[[package]]")[0], "sphinx is needed, and has no entry"),
        (UV.replace('editable = "."', 'registry = "x"'), "the project's own entry is missing"),
        (UV.replace("version = 1\n", "version = 2\n"), "format 2"),
        (UV.replace('"0.4"', '"four"'), "is not a name and a version"),
        (UV.replace('"0.4"', "0.4"), "Expected `str`, got `float`"),
        (UV.replace("sys_platform ==", "platform is"), "can't be decided"),
        (UV.replace(">=3.10", "<3"), "no Python and platform"),
        (UV + "\n<<<<<<< HEAD\n", "not valid TOML"),
        (UV.replace("git =", "svn ="), "the source of clip 1.0 is of no known kind"),
        (POETRY.replace('"legacy"', '"Legacy"'), "Invalid enum value 'Legacy'"),
        (POETRY.partition("[metadata]")[0], "may be cut off"),
        (PYLOCK.partition("[packages.vcs]")[0], "may be cut off"),
        (PYLOCK.replace("< '3.11'", "< '3.12'"), "several releases of helper"),
        ('[[package]]\nname = "a"\n[metadata]\nlock_version = "4.5"', "torchproof doesn't read"),
    ],
    ids=lambda value: value[:24] if "\n" not in value else "",
)
def test_what_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_project([write(tmp_path, text)])


def test_a_written_marker_holds_for_the_chosen_targets_alone():
    among = [Target(f"3.{minor}", each) for minor in range(9, 13) for each in CONDA_SUBDIRS]
    for seed in range(1, 2 ** len(among), 9973):
        chosen = {target for place, target in enumerate(among) if seed >> place & 1}
        marker = marker_for(chosen, among)
        assert {target for target in among if applies(marker, None, target)} == chosen, marker
    assert marker_for(among, among) == ""
    assert marker_for([t for t in among if t.platform.os != "windows"], among) == (
        "sys_platform != 'win32'"
    )


def test_a_lock_made_from_one_keeps_its_pins(tmp_path, index):
    index.add(torch_wheel("2.5.1"), torch_wheel("2.6.0"), wheel("tool", "1.0", requires=["helper"]))
    index.add(wheel("tool", "2.0"), wheel("helper", "1.0"), wheel("helper", "2.0"))
    entries = entry("torch", "2.5.1") + entry("tool", "1.0") + entry("helper", "1.0")
    path = write(tmp_path, f'lock-version = "1.0"\n{entries}', "pylock.toml")
    torchproof("lock", "--from", path, "--python", PYTHON, "--output", tmp_path / "envs", code=0)
    (lock,) = (tmp_path / "envs").glob("*.txt")
    assert all(pin in lock.read_text() for pin in ("torch==2.5.1", "tool==1.0", "helper==1.0"))
