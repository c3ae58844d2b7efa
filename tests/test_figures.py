"""Figures and tables from Python: their size, their names and the numbers in them."""

import itertools
import re
from pathlib import Path
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest
from PIL import Image

import harness
from ablations import catalogue, protocols
from harness import HarnessError
from harness.api import growth
from harness.core.network import Network
from harness.reporting.charts import labels
from harness.store.results import Timing
from tests import made_up
from tests.made_up import seeds, speed, training
from tests.test_reporting import STORE, roadmap


def texts(**options):
    """Returns a figure's text elements, and the root of its SVG."""
    root = ElementTree.parse(harness.plot(out="a.svg", **options)).getroot()
    return root.findall(".//{*}text"), root


def marks(chart, *fields):
    """Returns the fields of each mark that has a tooltip, in a set for each panel."""
    spec = chart.to_dict()

    def rows(layer):
        data = layer.get("data", {})
        return spec["datasets"][data["name"]] if "name" in data else data.get("values", [])

    panels = [[panel, *panel["layer"]] for panel in spec.get("vconcat", [spec])]
    return [
        {tuple(r[f] for f in fields) for layer in layers for r in rows(layer) if "tip" in r}
        for layers in panels
    ]


def at_paper_scale(variant, size=224):
    conditions = protocols.protocol("paper", image_size=size).conditions
    return Network.of(variant, conditions, 1000)


@pytest.mark.parametrize("kind", ["scatter", "steps", "differences", "curves", "losses"])
def test_a_figure_is_a_column_wide_with_8_pt_type_whole_names_and_no_title(kind):
    variants = made_up.long_rows(15 if kind == "scatter" else 5)
    made_up.study(STORE, variants, count=2)
    found, root = texts(kind=kind)
    assert (root.get("width"), root.get("viewBox").split()[2]) == ("234pt", "234")
    assert {text.get("font-size") for text in found} == {"8px"}
    shown = ["".join(text.itertext()) for text in found]
    for variant in variants[1:]:
        assert sum(text.endswith(variant.name) for text in shown) == 1
    assert not any("fashion-mnist" in text for text in shown)
    assert "fashion-mnist" in root.find("{*}desc").text


@pytest.mark.parametrize("kind", ["scatter", "steps", "differences", "curves"])
def test_forty_long_names_span_both_columns_and_fit_a_page(kind, caplog):
    variants = made_up.long_rows(40)
    made_up.study(STORE, variants, count=2)
    found, root = texts(kind=kind)
    assert root.get("width") == "486pt"
    assert float(root.get("viewBox").split()[3]) <= 620
    assert {text.get("font-size") for text in found} == {"8px"}
    shown = ["".join(text.itertext()) for text in found]
    for variant in variants[1:]:
        assert sum(text.endswith(variant.name) for text in shown) == 1
    assert "figure* in LaTeX: a.svg" in caplog.text
    assert "Too tall" not in caplog.text


def test_a_figure_that_fits_no_page_is_named(caplog):
    made_up.study(STORE, made_up.long_rows(60), count=1)
    _, root = texts(kind="steps")
    assert float(root.get("viewBox").split()[3]) > 620
    assert "Too tall for a page, so choose fewer rows or settings: a.svg" in caplog.text


def test_the_pdf_and_the_png_are_as_wide_as_a_column():
    roadmap("quick")
    assert re.search(rb"/MediaBox ?\[0 0 234 ", harness.plot(out="a.pdf").read_bytes())
    with Image.open(harness.plot(out="a.png")) as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.25, abs=0.01)


def test_own_variants_differ_in_colour_and_shape_and_keep_their_parents_prefix():
    Path("a.toml").write_text(
        '[variants.mix]\nparent = "convnext-tiny"\nmodel.width = 64\n'
        '[variants.mix-wide]\nparent = "mix"\nmodel.width = 128\n'
    )
    made_up.study(STORE, catalogue.select(["a.toml", "convnext-tiny"]))
    found, root = texts()
    assert sorted(text.text for text in found if "mix" in text.text) == ["mix", "mix-wide"]
    points = root.findall(".//{*}path[@aria-roledescription='point']")
    assert len({p.get("fill") for p in points}) == len({p.get("d") for p in points}) == 3


def test_steps_has_the_papers_bars_if_most_rows_have_one_or_on_request():
    made_up.study(STORE, [catalogue.variant("convnext-tiny"), *made_up.long_rows(1)])
    assert "Paper (%)" not in [text.text for text in texts(kind="steps")[0]]
    assert "Paper (%)" in [text.text for text in texts(kind="steps", columns="paper_top1")[0]]
    made_up.study(STORE, [catalogue.variant("swin-tiny")])
    assert "Paper (%)" in [text.text for text in texts(kind="steps")[0]]


def test_labels_of_a_crowd_are_near_their_marks_and_cover_nothing():
    spots = [(100 + 2 * (n % 3), 60 + 7 * n) for n in range(12)]
    boxes = labels.place(labels.Plot((190, 200), spots, [], []), dict.fromkeys(range(12), "7a"))
    assert len(boxes) == 12
    for index, box in boxes.items():
        assert not any(box.nearest(spot) == spot for spot in spots)
        assert abs(complex(*box.nearest(spots[index])) - complex(*spots[index])) <= labels.FARTHEST
    for a, b in itertools.combinations(boxes.values(), 2):
        assert a.right <= b.left or b.right <= a.left or a.top <= b.bottom or b.top <= a.bottom


def test_points_that_coincide_share_a_label_and_stay_where_they_are():
    scores = {"0": 70, "5b": 80.05, "6": 80, "7a": 80.02, "7b": 76}
    for step, top1 in scores.items():
        made_up.save(STORE, training(f"convnext-step{step}", top1))
    found, root = texts()
    shown = [text.text for text in found]
    assert {"0", "5b, 7a, 6", "7b"} <= set(shown)
    assert not {"5b", "6", "7a"} & set(shown)
    assert "share a label, the most accurate first" in root.find("{*}desc").text
    assert marks(harness.chart(), "x", "y") == [{(5_000_000, y) for y in scores.values()}]


def test_published_accuracies_meet_each_machines_speed_in_a_panel_of_its_own():
    Path("mine.toml").write_text(
        '[variants.a]\nparent = "vit-tiny"\nmodel.depth = 1\npublished = [{top1=50, source="A"}]\n'
        '[variants.b]\nparent = "a"\nmodel.depth = 2\npublished = [{top1=60, source="A"}]\n'
    )
    a, b = catalogue.select(["mine.toml"])
    for record in (
        speed(at_paper_scale(a), 32, minute=1),
        speed(at_paper_scale(b), 16, minute=1),
        speed(at_paper_scale(a), 4096, gpu="Some GPU"),
        speed(at_paper_scale(b), 2048, gpu="Some GPU"),
        speed(at_paper_scale(a, 448), 8, minute=2),  # not the papers' scale
    ):
        STORE.save(record.model_copy(update={"probe": None}))
    chart = harness.chart("mine.toml", x="throughput", published=True)
    assert marks(chart, "x", "y") == [{(32, 50), (16, 60)}, {(4096, 50), (2048, 60)}]
    assert [panel.title.text for panel in chart.vconcat] == [["(a) Some CPU"], ["(b) Some GPU"]]
    latency = harness.chart("mine.toml", x="latency", published=True)
    assert marks(latency, "x")[0] == {(62.5,), (125,)}
    harness.chart("mine.toml", published=True, rows=a.name, results="other")
    assert len(list(Path("other/cost").glob("*.json"))) == 1  # only the row shown is counted


def test_a_speed_is_drawn_with_its_quartiles():
    run = training("convnext-step4", 80)
    made_up.save(STORE, run)
    record = speed(run, batch_size=128)
    timing = Timing(median_s=0.5, q1_s=0.25, q3_s=2, samples=5, other_load=0)
    result = record.result.model_copy(update={"inference": timing, "latency": timing})
    STORE.save(record.model_copy(update={"result": result}))
    for x, ends in (("throughput", (64, 256, 512)), ("latency", (250, 500, 2000))):
        chart = harness.chart(x=x)
        assert marks(chart, "left", "x", "right") == [{ends}]
        assert "middle half of the timings" in chart.description
        encodings = [layer["encoding"] for layer in chart.to_dict()["layer"]]
        (bar,) = (each for each in encodings if each["x"]["field"] == "left")
        low, high = bar["x"]["scale"]["domain"]
        assert bar["x2"]["field"] == "right"
        assert low < ends[0] < ends[2] < high
    assert "middle half" not in harness.chart(x="flops").description


def test_the_table_takes_eager_speeds_only():
    run = training("convnext-step4", 80)
    made_up.save(STORE, run)
    STORE.save(speed(run, 100))
    later = speed(run, 900, minute=1)
    inputs = later.inputs.model_copy(update={"bench": later.inputs.bench.on("aot")})
    STORE.save(later.model_copy(update={"inputs": inputs}))
    assert harness.table().images_per_s.tolist() == [100]


def test_sizes_draws_macs_then_time_and_memory_for_each_machine(monkeypatch):
    monkeypatch.setattr(growth, "_of_todays_code", lambda _, __, *made_up: made_up)
    for name, power in (("swin-tiny", 2), ("swin-tiny-global", 4)):
        for side in (1, 2):
            network = at_paper_scale(catalogue.variant(name), 224 * side)
            STORE.save(made_up.cost(network, 1000 * side**power))
            STORE.save(speed(network, 1000 / side**power))
            STORE.save(speed(network, 8000 / side**power, gpu="Some GPU", minute=1))
    STORE.save(made_up.cost(at_paper_scale(catalogue.variant("cvt-13"))))
    chart = harness.chart(kind="sizes", rows="swin-tiny-global")
    macs, gpu_ms, memory, cpu_ms, _ = marks(chart, "x", "y")
    assert macs == {(224, 1000), (448, 16000)}
    assert (cpu_ms, gpu_ms) == ({(224, 1), (448, 16)}, {(224, 0.125), (448, 2)})
    assert memory == {(224, 1568), (448, 6272)}
    found, root = texts(kind="sizes")
    assert [t.text for t in found if "-" in (t.text or "")] == ["swin-tiny", "swin-tiny-global"]
    assert root.get("width") == "234pt"
    with pytest.raises(HarnessError, match="cvt-13 is not stored at two image sizes"):
        harness.plot(kind="sizes", rows="cvt-13")
    with pytest.raises(HarnessError, match="at two image sizes"):
        harness.plot(kind="sizes", protocol="quick")


def test_sizes_leaves_out_what_was_measured_before_an_edit():
    source = "from torch import nn\nimport part\ndef build(num_classes):\n    return nn.Sequential("
    source += (
        "nn.Conv2d(3, num_classes, part.SIZE, part.SIZE), nn.AdaptiveAvgPool2d(1), nn.Flatten())"
    )
    Path("net.py").write_text(source)
    for kernel, sizes in ((7, [32, 96]), (4, [32, 64])):
        Path("part.py").write_text(f"SIZE = {kernel}" + " " * kernel)
        harness.profile("net.py:build", image_size=sizes)
    (macs,) = marks(harness.chart(kind="sizes", rows="net.py:build"), "x", "y")
    assert macs == {(side, 3000 * side**2) for side in (32, 64)}


def test_the_table_has_a_row_for_each_seed_or_epoch():
    made_up.fill(STORE, *seeds("convnext-step4", 80, None), training("swin-tiny", 70))
    runs = harness.table(per="seed", columns="status,top1,train_loss,test_loss")
    assert runs.fillna(-1).to_numpy().tolist() == [
        ["convnext-step4", 0, "ok", 80, 1, 0.5],
        ["convnext-step4", 1, "diverged", -1, -1, -1],
        ["swin-tiny", 0, "ok", 70, 1, 0.5],
    ]
    epochs = harness.table(per="epoch", rows=["convnext-step4"])
    assert list(zip(epochs.seed, epochs.epoch, strict=True)) == [(0, 1), (0, 2), (0, 3), (1, 1)]
    assert epochs.train_loss.tolist()[:3] == pytest.approx([5 / 3, 4 / 3, 1])
    assert (epochs.top1[2], epochs.macs[2]) == (80, 5_100_000)


def test_a_chart_draws_the_filtered_rows_and_can_be_edited():
    roadmap("quick")
    made_up.fill(STORE, training("convnext-step1", 50, image_size=64))
    STORE.root.rename("elsewhere")
    table = harness.table(results="elsewhere", baseline="convnext-step1")
    rows = table[table.difference < -3].sort_values("top1", ascending=False)
    chart = harness.chart(rows, kind="differences")
    assert isinstance(chart, alt.LayerChart)
    assert marks(chart, "Variant", "x") == [set(zip(rows.variant, rows.difference, strict=True))]
    assert [name for _, name in sorted(*marks(chart, "y", "Variant"))] == rows.variant.tolist()
    chart.properties(title="My title").save("a.svg")
    assert ">My title<" in Path("a.svg").read_text()
    table.to_csv("a.csv")
    again = harness.chart(pd.read_csv("a.csv"), results="elsewhere", baseline="convnext-step1")
    assert sorted(map(len, marks(again, "Variant"))) == [1, 4]


@pytest.mark.parametrize("kind", ["scatter", "steps", "curves", "losses", "settings"])
def test_every_chart_is_valid_vega_lite(kind):
    for size in (32, 64):
        made_up.study(STORE, made_up.roadmap_rows()[:3], count=2, image_size=size)
    assert harness.chart(kind=kind).to_dict(validate=True)["config"]["axis"]["labelFontSize"] == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: harness.table(per="run"), "variant, seed, epoch"),
        (lambda t: harness.table(per="seed", published=True), "no row for each seed"),
        (lambda t: harness.table(per="epoch", columns="verdict"), "Unknown column"),
        (lambda t: harness.table(["convnext"]), "study takes a name or a path, not list"),
        (lambda t: harness.table(rows=3), "--rows takes names"),
        (lambda t: harness.table(results=None), "results takes a name or a path"),
        (lambda t: harness.report(out=3), "out takes a name or a path"),
        (lambda t: harness.plot(out=3), "out takes a name or a path"),
        (lambda t: harness.chart(t.top1), "not Series"),
        (lambda t: harness.chart(t, kind=["steps"]), "Unknown kind of figure"),
        (lambda t: harness.chart(t, kind="steps", x="params"), "axis of a scatter"),
        (lambda t: harness.chart(t[t.top1 > 99]), "has no rows"),
        (lambda t: harness.chart(t[["top1"]]), "no `variant` column"),
        (lambda t: harness.chart(t.assign(top1=t.top1 + 1)), "not as it is stored"),
        (lambda t: harness.chart(t, baseline="convnext-step2"), "Give those to harness.table"),
        (lambda t: harness.chart(harness.table(per="seed")), "mean over all seeds"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    made_up.fill(STORE, training("convnext-step1", 80), training("convnext-step2", 81))
    with pytest.raises(HarnessError, match=message):
        call(harness.table())
