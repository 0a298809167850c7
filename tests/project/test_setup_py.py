import pytest

from support.projects import draft_of, required, write
from torchproof._errors import InputError
from torchproof._project.reading import read_package

HEAD = "from setuptools import setup\n"


@pytest.mark.parametrize(
    "script",
    [
        "setup(install_requires=['a>=1', 'b'])",
        "setup(install_requires=[['a>=1'], ('b',)])",
        "A = 'a>=1'\nN: list = [A]\nif __name__ == '__main__':\n setup(install_requires=N + ['b'])",
        "setup(install_requires='\\n a>=1  # why\\n\\n b')",
        "setup(**dict(install_requires=('a>=1',), "
        "extras_require={':os_name==\"posix\"': ['b'], 'x': ['c']}))",
    ],
)
def test_literal_needs_are_read(tmp_path, script):
    assert required(draft_of(write(tmp_path, HEAD + script))) == ["a>=1", "b"]


@pytest.mark.parametrize(
    "script",
    [
        "setup(install_requires=open('r').read())",
        "N = ['a']\nif x: N.append('b')\nsetup(install_requires=N)",
        "N = ['a']\nN += ['b']\nsetup(install_requires=N)",
        "N = ['a']\nextend(N)\nsetup(install_requires=N)",
        "N = ['a']\nM = N\nM.append('b')\nsetup(install_requires=N)",
        "N = ['a']\nextend(needs=N)\nsetup(install_requires=N)",
        "K = {'install_requires': ['a']}\nK['install_requires'] = []\nsetup(**K)",
        "setup(install_requires=['a'], **more())",
        "setup(install_requires=['a'], extras_require={':os_name==\"posix\"': more()})",
        "if x: setup(install_requires=['a'])\nelse: setup(install_requires=['b'])",
        "from x import *\nsetup(install_requires=N)",
        "print 'old'\nsetup(install_requires=['a'])",
    ],
)
def test_computed_needs_are_never_guessed(tmp_path, script):
    with pytest.raises(InputError, match="without running"):
        draft_of(write(tmp_path, HEAD + script))


def test_a_packages_files_are_read_together(tmp_path):
    write(tmp_path, "[build-system]\nrequires = []\n[tool.ruff]", "pyproject.toml")
    write(tmp_path, "[metadata]\nname = My_Name\nversion = attr: x.y", "setup.cfg")
    write(tmp_path, HEAD + "setup(install_requires=['a'], extras_require={'t': ['b']})", "setup.py")
    project, known = read_package(tmp_path, ("t",))
    assert (project.name, project.version, known) == ("my-name", "", True)
    assert [want.name for want in project.wants] == ["a", "b"]
