"""The report in a real browser."""

import io
import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import harness
from harness.store.folder import Store
from tests import made_up
from tests.test_reporting import HOSTILE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The roadmap with CvT and Swin, near the papers' accuracies and with nearly equal FLOPs."""
    store = Store(tmp_path_factory.mktemp("results"))
    made_up.study(
        store,
        made_up.roadmap_rows(),
        top1=lambda variant: variant.published[0].top1,
        label=lambda variant: {"title": HOSTILE} if variant.name == "cvt-13" else {},
        protocol="cifar",
        epochs=3,
    )
    return harness.report(results=store.root)[0]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, report):
    """Opens the page offline. It may make no request, and raise no error or dialog."""
    events = []

    def open_page(address=report, **options):
        page = browser.new_context(offline=True, **options).new_page()
        own = (address.as_uri(), "data:")
        page.on("request", lambda request: request.url.startswith(own) or events.append(request))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: events.append(str(happening)))
        page.goto(own[0])
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert events == []


def mark(page, variant, figure="accuracy-vs-flops"):
    """Scrolls to a variant's mark, and returns its centre."""
    found = page.locator(f'#{figure} [aria-label^="Variant: {variant}\\a "]').first
    found.scroll_into_view_if_needed()
    box = found.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def saved(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def test_a_row_has_its_change_as_text_and_leads_to_its_command(visit):
    page = visit()
    assert page.locator("td small", has_text="alert(1)").inner_text() == HOSTILE
    page.get_by_role("link", name="convnext-step6", exact=True).click()
    command = page.locator("dt:target + dd .command").inner_text()
    assert command.startswith("harness run convnext-step6 --")


def test_columns_show_that_they_sort_and_do_so_by_value_with_blanks_last(visit):
    table = visit().locator("table.numbers").first
    sign = "button => getComputedStyle(button, '::after').content"
    assert "↕" in table.get_by_role("button", name="MACs").evaluate(sign)

    def sorted_by(heading):
        table.get_by_role("button", name=heading).first.click()
        return table.locator("tbody td a").all_inner_texts()

    assert sorted_by("MACs")[0] == "convnext-step3a"
    assert sorted_by("MACs")[0] in ("convnext-step3b", "swin-tiny")
    sorted_by("vs parent")
    names = sorted_by("vs parent")
    assert (names[0], set(names[-3:])) == ("convnext-step0", {"resnet50*", "cvt-13", "swin-tiny"})


def test_every_mark_answers_with_its_own_variant_even_under_another(visit):
    page = visit()
    for variant in made_up.roadmap_rows():
        page.mouse.move(*mark(page, variant.name))
        assert f"Variant: {variant.name}\n" in page.locator("#tip").inner_text()
    page.mouse.move(*mark(page, "cvt-13", "accuracy-vs-throughput"))
    assert re.search(r"<script>.*\n.*\nImages/s: \d", page.locator("#tip").inner_text())
    page.mouse.move(1, 1)
    assert page.locator("#tip").is_hidden()


def test_no_text_in_a_figure_overlaps_another_or_is_cut_off(visit):
    figures = visit().evaluate(
        """() => [...document.querySelectorAll('.chart svg')].map(svg => [
            svg.getBoundingClientRect().toJSON(),
            [...svg.querySelectorAll('text:not([opacity="0"])')]
                .map(text => ({...text.getBoundingClientRect().toJSON(), text: text.textContent})),
        ])"""
    )
    assert len(figures) == 7
    names = {name for text in figures[0][1] for name in text["text"].split(", ")}
    assert {"0", "7a", "resnet50", "cvt-13", "swin-tiny"} <= names
    for frame, texts in figures:
        for text in texts:
            assert frame["left"] - 1 <= text["left"] <= text["right"] <= frame["right"] + 1, text
            assert frame["top"] - 2 <= text["top"] <= text["bottom"] <= frame["bottom"] + 2, text
        for a, b in itertools.combinations(texts, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) < 2, (a["text"], b["text"])


def test_each_figure_and_table_can_be_saved(visit, report):
    page = visit()
    assert page.get_by_role("link", name="PDF").count() == page.locator("figure").count()
    assert page.get_by_role("link", name="LaTeX").count() == page.locator("table").count() == 2
    for kind in ("PDF", "CSV", "LaTeX"):
        name, content = saved(page, page.get_by_role("link", name=kind).first)
        assert content == report.with_name(name).read_bytes()
    name, content = saved(page, page.get_by_role("button", name="PNG").first)
    with Image.open(io.BytesIO(content)) as png, Image.open(report.with_name(name)) as drawn:
        assert png.size == pytest.approx(drawn.size, abs=1)
        assert np.asarray(png.convert("L")).min() < 60
    speeds = pd.read_csv(io.BytesIO(saved(page, page.get_by_role("link", name="CSV").last)[1]))
    expected = pd.read_csv(report.with_name("table.csv")).images_per_s
    assert speeds["Inference images/s"].tolist() == expected.tolist()


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_print_has_every_column_and_section(visit, report, paper):
    visit().pdf(path="a.pdf", format=paper)
    text = subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], text=True)
    for row in pd.read_csv(report.with_name("table.csv")).dropna(subset="verdict").itertuples():
        assert re.search(rf"{row.top1:.2f} ± .* {row.verdict} .* {row.paper_step}\n", text)
    assert all(words in text for words in ("Training images/s", "harness run", "Loss by epoch"))
    assert "Save as" not in text


def test_a_phone_shows_the_answer_keeps_the_name_and_takes_a_tap(visit):
    page = visit(**PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    verdict = page.locator("td.unresolved").first.bounding_box()
    assert verdict["x"] + verdict["width"] <= 390
    assert page.locator(".cue").first.is_visible()
    page.locator(".scroll").first.evaluate("holder => holder.scrollLeft = 9999")
    assert page.locator("td.holds").first.bounding_box()["x"] < 390
    assert page.locator("td a").first.bounding_box()["x"] >= 0
    page.touchscreen.tap(*mark(page, "convnext-step3a"))
    assert page.locator("#tip").inner_text().startswith("Variant: convnext-step3a\n")
    tip = page.locator("#tip").bounding_box()
    assert 0 <= tip["x"] <= tip["x"] + tip["width"] <= 390


@pytest.mark.parametrize("how", ["preferred", "forced", "high contrast"])
def test_figures_stay_dark_on_white_on_a_dark_page(visit, how):
    page = visit(color_scheme="dark", forced_colors="active" if how == "high contrast" else "none")
    if how == "forced":
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})

    def greys(selector):
        with Image.open(io.BytesIO(page.locator(selector).first.screenshot())) as image:
            return np.asarray(image.convert("L"))

    assert np.median(greys("h1")) < 50 < 200 < greys("h1").max()
    assert np.median(greys(".chart svg")) > 240
    assert greys(".chart svg .role-axis-title text").min() < 100


def test_with_scripts_off_the_figures_show_and_can_be_saved(visit):
    page = visit(java_script_enabled=False)
    assert page.locator(".chart svg").first.get_by_text("swin-tiny", exact=True).is_visible()
    assert saved(page, page.get_by_role("link", name="PDF").first)[1].startswith(b"%PDF")
    assert page.locator("[data-png]").first.is_hidden()


def test_a_single_figure_as_html_has_tooltips(visit, report):
    page = visit(harness.plot(results=report.parents[1], out=Path("a.html").absolute()))
    page.mouse.move(*mark(page, "convnext-step3a", "figure"))
    assert "Depthwise convolution" in page.locator("#tip").inner_text()
