from support.matrix import HERE, cell_id
from support.wheels import torch_wheel


def test_json_lists_cells_and_absences_and_writes_nothing(project, index):
    index.add(torch_wheel("2.1.2", cuda="12.1"), torch_wheel("1.13.1"))
    project.configure(torch=["2.1.2", "1.13.1", "7.0.0"], below='[[exclude]]\ntorch = "<2"')
    plan = project("plan", "--json").json
    (cell,) = plan["cells"]
    assert (plan["format"], cell["id"]) == (1, cell_id("2.1.2", "cu121"))
    assert (cell["variant"], f"{cell['os']}-{cell['arch']}") == ("cu121", HERE)
    assert "no torch 7.0.0" in plan["absent"][0]["reason"]
    assert not (project.folder / "envs").exists()


def test_a_plan_with_no_cells_is_bad_input(project, index):
    index.add(torch_wheel("2.1.2"))
    project.configure(torch=["2.1.9"])
    assert "nearest: 2.1.2" in project("plan", code=2).stderr
    project.configure(below='[[exclude]]\ntorch = ">=1"')
    assert "[[exclude]]" in project("run", code=2).stderr


def test_one_cell_cannot_have_two_sets_of_requirements(project, index):
    index.add(torch_wheel("2.1.2"))
    project.configure(below='[[cell]]\ntorch = "2.1.2"\nrequirements = ["six"]')
    assert "different requirements" in project("plan", code=2).stderr
