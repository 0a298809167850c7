"""The page and the command give the same answers."""

import random

import pytest
from packaging.specifiers import SpecifierSet

from support.cli import torchproof
from torchproof._knowledge import hardware
from torchproof._model.platform import PLATFORM_NAMES
from torchproof._pick.machine import find_hardware
from torchproof._pick.pick import Machine, pick
from torchproof._pick.shipped import load_project

pytestmark = pytest.mark.browser

CARDS = sorted(hardware.known_gpus())
DRIVERS = "440.33 450 450.80.01 450.80.02 515.43.04 525 525.60.12 530.30.02 570.124.06 580 615.71"


def in_page(page, function, argument):
    """Calls a function that can see the names inside the page's own script."""
    script = page.locator("script[type=module]").text_content()
    return page.evaluate(f"(argument) => {{ {script}\n return ({function})(argument); }}", argument)


def random_form(chance):
    def sometimes(values, share=0.3):
        return chance.choice(values.split()) if chance.random() < share else ""

    return {
        "gpu": ", ".join(chance.sample(CARDS, chance.choice([0, 1, 1, 1, 2, 3]))),
        "driver": sometimes(DRIVERS, 0.7),
        "platform": chance.choice(["linux-x86_64"] * 5 + ["windows-x86_64"]),
        "python": sometimes("3.7 3.8 3.11 3.12"),
        "torch": sometimes("1.13.1 2.1.2 2.8.0", 0.1),
        "from": sometimes("pypi conda-forge", 0.1),
        "glibc": sometimes("2.17 2.28 2.9"),
    }


def in_python(table, form):
    platform = PLATFORM_NAMES[form["platform"]]
    cards = find_hardware([form["gpu"] or "none"], None, platform).gpus
    machine = Machine(
        platform,
        tuple(dict.fromkeys(cards.values())),
        *(form[key] or None for key in ("driver", "glibc", "python")),
        SpecifierSet(form["torch"] and f"=={form['torch']}"),
        form["from"] or None,
    )
    picked = pick(table, machine)
    return [
        [[c.entry.id, c.evidence, c.basis, list(c.caveats)] for c in picked.choices],
        [[each.entry.id, each.objection.text] for each in picked.rejected],
    ]


ANSWERS = """(forms) => forms.map(readMachine).map(pick).map(({ choices, rejected }) => [
    choices.map((c) => [c.entry.id, c.evidence, c.basis, c.caveats]),
    rejected.map((each) => [each.entry.id, each.objection.text]),
])"""


def test_on_seeded_machines(visit, project):
    chance = random.Random(0)
    forms = [random_form(chance) for _ in range(400)]
    for gpus in ("A100, H100", "4xA100/H100", "T4 and 2 x A10"):
        forms.append({**forms[0], "gpu": gpus, "driver": "", "python": "", "torch": ""})
    table, _ = load_project(project.path)
    answers = in_page(visit(), ANSWERS, forms)
    for form, answer in zip(forms, answers, strict=True):
        assert answer == in_python(table, form), form
    best = {choices[0][1] for choices, _ in answers if choices}
    assert best == {"inspected", "cpu", "gpu", "multi-gpu"}
    assert any("earlier lock" in choices[0][2] for choices, _ in answers if choices)


def test_on_spellings_of_cards(visit):
    names = ["8.6", "sm_120a", "compute_90", "08.6", "RTX 6000", "Titan X", "Radeon", "NVIDIA", "é"]
    for card in CARDS:
        names += [card, f"NVIDIA GeForce {card} Laptop GPU", card.lower().replace(" ", "")]
        names += [card.split()[-1], f"{card}-SXM4-80GB", f"2x {card}"]
    found = in_page(visit(), "(names) => names.map((name) => capabilityOf(name) ?? null)", names)
    assert dict(zip(names, found, strict=True)) == {n: hardware.capability_of(n) for n in names}


def test_several_cards_in_one_name_are_refused(visit):
    read = "(gpu) => readMachine({ gpu }).problem"
    assert "several GPUs" in in_page(visit(), read, "RTX 3090 4090")


def test_through_the_form_and_the_command_line(visit, project):
    flags = ["--config", project.path, "--os", "linux", "--gpu", "1080 Ti", "--driver", "470"]
    best = torchproof("pick", *flags, "--json", code=0).json["choices"][0]
    page = visit("gpu=1080+Ti&driver=470")
    assert page.get_attribute("#best", "data-cell") == best["id"]
    assert page.inner_text("#best code") == best["install"]
