import pytest

from support.projects import draft_of, required, write
from torchproof._knowledge.names import conda_names, names, pypi_names

LISTED = [(name, project) for project, known in names().conda_forge.items() for name in known]


@pytest.mark.parametrize(
    ("conda", "pypi"),
    [
        ("docker-py", "docker"),
        ("python-kubernetes", "kubernetes"),
        ("pytorch_scatter", "torch-scatter"),
        ("h3-py", "h3"),
        ("opencv", "opencv-python"),
        ("pyg", "torch-geometric"),
    ],
)
def test_a_conda_name_locks_the_project_that_it_stands_for(tmp_path, conda, pypi):
    assert required(draft_of(write(tmp_path, f"dependencies:\n- {conda}"))) == [pypi]


def test_every_listed_name_leads_both_ways():
    for name, project in LISTED:
        assert project in pypi_names(name)
        assert name in conda_names(project)


def test_no_listed_name_is_dropped_or_taken_for_its_namesake(tmp_path):
    for name, _ in LISTED:
        wanted = required(draft_of(write(tmp_path, f"dependencies:\n- {name}")))
        assert wanted == ([] if name in ("pytorch", "pyarrow-core") else pypi_names(name)[:1]), name


@pytest.mark.parametrize(
    ("given", "name"),
    [("ignite", "pytorch-ignite"), ("pyg", "pytorch_geometric"), ("docker-py", "docker-py")],
)
def test_a_conda_cell_asks_for_conda_forges_name(tmp_path, given, name):
    path = write(tmp_path, f"dependencies:\n- {given}")
    assert required(draft_of(path, conda_cell=True)) == [name]
