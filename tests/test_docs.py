"""The manual's examples, run as they are written."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import harness
from ablations import catalogue
from tests import made_up
from tests.conftest import ROOT
from tests.test_reporting import STORE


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


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_walk_through_ends_in_one_page_with_no_warning(cli):
    """Its runs are made up, since training them takes minutes."""
    for name, language in {"gate.py": "python", "idea.toml": "toml", "paper.tex": "latex"}.items():
        Path(name).write_text(blocks("walkthrough.md", language)[0])
    made_up.study(STORE, catalogue.select(["convnext-tiny", "idea.toml"]))
    for line in "".join(blocks("walkthrough.md", "sh")).splitlines():
        if line.startswith(("harness profile", "harness report")):
            assert cli(*shlex.split(line)[1:])[0] == 0
    for _ in range(2):
        log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], encoding="latin-1")
    assert "(1 page," in log
    assert not re.search("warning|overfull", log, re.IGNORECASE)
    assert "has a paired t interval" in Path("report/table.tex").read_text()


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
