import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT, command


def test_list_gives_a_study_in_order(cli):
    rows = json.loads(cli("list", "convnext", "--json")[1])
    assert [row["variant"] for row in rows[:3]] == ["resnet50", "convnext-step0", "convnext-step1"]
    assert "Inverted bottleneck" in cli("list")[1]


def test_show_gives_the_diff_and_every_published_figure(cli):
    _, out, _ = cli("show", "convnext-tiny")
    for text in ('downsampling: "in_block" → "separate"', "81.97 ± 0.06", "82.10", "with EMA"):
        assert text in out
    (row,) = json.loads(cli("show", "convnext-step5", "--json")[1])
    assert row["changes"] == [{"field": "model.kernel_size", "before": 3, "after": 7}]


def test_profile_shows_the_count_beside_the_printed_one(cli):
    _, out, _ = cli("profile", "convnext-tiny")
    for text in ("4,455,531,264", "4.49", "slipped", "multiply-accumulates", "stage3", "depthwise"):
        assert text in out


def test_a_narrow_terminal_cuts_no_number():
    done = command("list", "convnext", env=os.environ | {"COLUMNS": "30"})
    assert "80.64" in done.stdout.split()


def test_output_that_the_locale_cannot_spell_is_still_printed():
    arguments = ("compare", "convnext", "--results", ROOT / "tests" / "format1" / "reference")
    done = command(*arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert "87.27 ? 0.10" in done.stdout


def test_a_mistake_has_no_traceback():
    done = command("show", "resnet-50")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: Unknown variant 'resnet-50'. Did you mean resnet50")


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["show", "resnet50"]])
def test_light_commands_import_nothing_heavy(arguments):
    python = [sys.executable, "-X", "importtime", "-m", "harness", *arguments]
    log = subprocess.run(python, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "timm", "wandb", "pandas", "altair", "scipy"}


def test_help_is_in_the_shells_notation(cli):
    _, out, _ = cli("run", "--help")
    assert "[OPTIONS] TARGET..." in out
    assert not any(text in out for text in ("{TARGET", "<bool>", "<list"))
