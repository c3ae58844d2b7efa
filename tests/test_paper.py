"""What goes into a paper: chosen rows and columns, the LaTeX table, the method and the command."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import harness
from ablations import catalogue
from harness.api.sheets import Query
from harness.data.sources.downloads import NAMES
from harness.reporting import commands, method
from harness.reporting.latex import latex
from harness.reporting.paper import paper_tables
from tests import made_up
from tests.made_up import seeds, speed, training
from tests.test_reporting import HOSTILE, STORE, roadmap


def tex(rows=None, columns=None, bare=False, **query):
    return latex(paper_tables(Query(**query).sheets(rows, columns), "mine"), bare)


def body(source):
    lines = source.partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


@pytest.fixture
def idea():
    Path("idea.toml").write_text(
        '[variants.mix]\nparent = "convnext-tiny"\ntitle = "Plain mixer"\nmodel.width = 64\n'
        '[variants.mix-wide]\nparent = "mix"\ntitle = "Wide mixer"\nmodel.width = 128\n'
    )
    small, wide = seeds("idea.toml:mix", 70, 71, 72), seeds("idea.toml:mix-wide", 80, 81.1, 82)
    made_up.save(STORE, *small, params=883_560, macs=40_000_000)
    made_up.save(STORE, *wide, params=2_000_000, macs=1_500_000_000)
    STORE.save(speed(small[0], other_load=0.5))


def test_chosen_rows_and_columns_keep_their_figures_and_come_in_order():
    roadmap("quick")
    whole = harness.table().set_index("variant")
    keys = ["interval_low", "top1", "images_per_s", "against"]
    chosen = harness.table(rows="convnext-step3,convnext-step2", columns=keys)
    expected = whole.loc[["convnext-step3b", "convnext-step2"], keys].reset_index()
    pd.testing.assert_frame_equal(chosen, expected)


def test_a_comma_within_brackets_is_part_of_a_rows_name():
    made_up.study(STORE, made_up.grid_rows(), count=1)
    names = harness.table().variant.tolist()[:0:-4]
    assert all("," in name for name in names)
    assert harness.table(rows=",".join(names)).variant.tolist() == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "--rows", "convnext-step9"], "Unknown row 'convnext-step9'. Did you mean"),
        (["report", "--rows", "convnext-step1,"], "--rows takes names"),
        (["report", "--columns", "top-1"], "Did you mean top1"),
        (["plot", "--columns", "top1"], "only --kind steps"),
        (["plot", "--kind", "steps", "--columns", "macs"], "top1 or paper_top1 among"),
    ],
)
def test_a_wrong_choice_is_named(cli, arguments, message):
    roadmap("quick")
    status, _, err = cli(*arguments)
    assert status == 1
    assert message in err


def test_the_table_has_titles_parents_one_unit_a_column_and_the_best_in_bold(idea):
    source = tex()
    small, wide = body(source)
    assert small[:3] == ["mix", "Plain mixer", "convnext-step8"]
    assert small[3:5] == [r"\textbf{\boldmath 0.88}", r"\textbf{\boldmath 0.040}"]
    assert wide[:5] == ["mix-wide", "Wide mixer", "mix", "2.00", "1.500"]
    assert wide[6] == r"\textbf{\boldmath 81.03 $\pm$ 1.00}"
    assert "& (M) & (G) &" in source
    assert re.search(r"\\caption\{.*over 3 seeds.*\}\n\\label\{tab:mine\}", source)


def test_the_built_in_row_that_an_idea_starts_from_is_not_shown_as_a_change(idea):
    made_up.save(STORE, *seeds("convnext-tiny", 60, 62, 61))
    rows = "convnext-step8,mix"
    start, mix = body(tex(rows))
    assert (start[:3], mix[2]) == (["convnext-step8", "--", "--"], "convnext-step8")
    assert "81.97" not in start
    assert [row[0] for row in body(tex(rows, "top1"))] == ["convnext-step8", "Plain mixer"]
    made_up.save(STORE, *seeds("convnext-step7c", 50, 52, 51))
    assert body(tex(rows))[0][1:3] == ["Separate downsampling", "convnext-step7c"]


def test_the_table_gives_no_advice_and_no_note_on_a_column_that_it_lacks(idea):
    assert "noisy while timing mix." in tex()
    assert "leaves out mix-wide." in tex()
    assert not re.search("harness|--[a-z]", tex())
    narrow = tex(columns="top1")
    assert [row[0] for row in body(narrow)] == ["Plain mixer", "Wide mixer"]
    assert not re.search("MACs|Images/s|Intervals", narrow)
    assert "\\begin{table}\n" in narrow


def test_a_note_is_given_once_for_all_its_rows_and_tables():
    for size in (32, 64):
        for name in ("convnext-step3b", "convnext-step4"):
            run = training(name, 80, image_size=size, label={"notes": ("It is odd.",)})
            made_up.fill(STORE, run)
    source = tex()
    assert source.count("It is odd.") == source.count("Each row: It is odd.") == 1
    assert source.count("multiply-accumulates") == 1
    assert re.findall(r"\\label\{(.*)\}", source) == ["tab:mine", "tab:mine-2"]


@pytest.mark.slow
def test_bare_tables_are_a_file_each_and_go_with_the_next_report(cli):
    for size in (32, 64):
        made_up.fill(STORE, training("convnext-step4", size, image_size=size, minute=size))
    assert cli("report", "--bare", "--columns", "top1", "--out", "out")[0] == 0
    for name, top1 in (("table.tex", "64.00"), ("table-2.tex", "32.00")):
        lines = [x for x in Path("out", name).read_text().splitlines() if not x.startswith("%")]
        assert (lines[0], lines[-1]) == (r"\begin{tabular}{@{}lr@{}}", r"\end{tabular}")
        assert rf"Inverted bottleneck & {top1} \\" in lines
    harness.report(out="out")
    assert not Path("out/table-2.tex").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_the_tables_compile_and_fit_the_page(layout):
    names = {"title": HOSTILE, "data": HOSTILE, "variant": "[<b>x_1", "notes": (HOSTILE,)}
    made_up.fill(STORE, *seeds("convnext-step4", 80, 82, label=names, image_size=64))
    made_up.study(STORE, made_up.long_rows(20), count=2)
    Path("table.tex").write_text(tex())
    Path("bare.tex").write_text(tex(rows="mix", columns="top1,macs", bare=True))
    Path("paper.tex").write_text(
        rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
        r"\input{table}\begin{table}\input{bare}\end{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, capture_output=True, encoding="latin-1")
    assert done.returncode == 0, done.stdout
    assert not re.findall(r"(?:Overfull|Float too large).*\n.*", done.stdout)


def test_the_method_states_only_what_acted(tiny):
    def stated():
        facts = method.facts(Query().sheets()[0])
        return facts["Protocol"] + ", " + facts["Recipe: modern"]

    made_up.fill(STORE, training(tiny, 80))
    assert not re.search("init|window|width_multiplier", stated())
    made_up.fill(STORE, training("swin-tiny", 80), training("convnext-step4", 80))
    for words in (
        f'init = "fan_in" (not {tiny})',
        "layer_scale_init = 0.1 (only convnext-step4)",
        "window = 4 (only swin-tiny)",
    ):
        assert words in stated()


def test_the_command_says_which_paths_to_fill_in(tiny):
    def note(variant, *options):
        STORE.remove(STORE.contents().rows)
        made_up.fill(STORE, training(variant, 80, label={"options": options}))
        return commands.paths_note(Query().sheets()[0].rows)

    assert set(commands.DOWNLOADED) == set(NAMES)
    built_in = catalogue.variant("swin-tiny")
    assert note(built_in, "--protocol", "cifar", "--data", "cifar10") is None
    assert note(built_in, "--data", "hf:owner/name") is None
    assert note(tiny, "--protocol", "long.toml", "--data", "photos", "--labels", "l.csv") == (
        "Run it in the folder that holds tiny.py, long.toml, photos and l.csv, or fill in their"
        " paths."
    )
