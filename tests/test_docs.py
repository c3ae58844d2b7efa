"""The manual's examples, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

import harness
from tests.conftest import ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, flags=re.DOTALL)


@pytest.mark.slow
def test_ten_lines_lead_from_an_idea_to_a_comparison(brief, cli):
    study, commands = blocks("own-ablations.md", "toml")[0], blocks("own-ablations.md", "sh")[0]
    assert len([line for line in (study + commands).splitlines() if line]) <= 10
    Path("idea.toml").write_text(study)
    outputs = [cli(*shlex.split(line)[1:]) for line in commands.splitlines()]
    assert [status for status, _, _ in outputs] == [0] * len(outputs)
    assert "95% interval" in Path("results/local/report/report.md").read_text()
    assert "model.kernel_size: 7 → 3" in outputs[1][1]


def test_the_example_function_and_its_study_build():
    Path("mine.py").write_text(blocks("own-ablations.md", "python")[0])
    Path("mine.toml").write_text(blocks("own-ablations.md", "toml")[1])
    base, deep = harness.profile("mine.py:build", "mine.toml", protocol="quick")
    assert deep.macs > base.macs


def test_the_example_protocol_is_valid():
    Path("long.toml").write_text(blocks("protocols.md", "toml")[0])
    assert harness.profile("vit-tiny", protocol="long.toml")[0].image_size == 96


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
