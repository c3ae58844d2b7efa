"""The report in a real browser."""

import itertools
import random
import shutil

import pytest
from playwright.sync_api import sync_playwright

import harness
from ablations import catalogue
from harness.store.folder import Store
from tests import made_up
from tests.test_reporting import HOSTILE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The roadmap with CvT and Swin, at the papers' accuracies and with nearly equal FLOPs."""
    store, draw = Store(tmp_path_factory.mktemp("results")), random.Random(0)
    for variant in [
        *harness.list_variants("convnext"),
        *map(catalogue.variant, ["cvt-13", "swin-tiny"]),
    ]:
        scores = [variant.published[0].top1 + draw.gauss(0, 0.1) for _ in range(3)]
        label = {"title": HOSTILE} if variant.name == "cvt-13" else {}
        runs = made_up.seeds(variant.name, *scores, label=label)
        macs = int(1e9 * (variant.published[0].gflops or 4.5))
        made_up.save(store, *runs, macs=macs)
        store.save(made_up.speed(runs[0], draw.uniform(900, 1100)))
    address = harness.report(results=store.root)[0].as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(offline=True).new_page()
        page.events = []
        page.on(
            "request", lambda request: request.url == address or page.events.append(request.url)
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: page.events.append(str(happening)))
        page.goto(address)
        page.wait_for_function("document.querySelectorAll('.chart svg.marks').length == 6")
        yield page
        browser.close()


def test_it_loads_with_no_request_and_no_error(page):
    assert page.events == []
    assert page.locator("td", has_text="alert(1)").inner_text() == HOSTILE


def test_columns_sort_by_value_with_blanks_last(page):
    table = page.locator("table.numbers").first

    def sorted_by(heading):
        table.get_by_role("button", name=heading).first.click()
        return table.locator("tbody td:first-child").all_inner_texts()

    assert sorted_by("MACs")[0] == "convnext-step3a"
    assert sorted_by("MACs")[0] == "convnext-step3b"
    sorted_by("vs parent")
    names = sorted_by("vs parent")
    assert (names[0], set(names[-3:])) == ("convnext-step0", {"resnet50*", "cvt-13", "swin-tiny"})


def test_a_point_shows_its_tooltip_as_text(page):
    page.locator(".chart").first.locator(
        "path[aria-roledescription=point][aria-label*=cvt-13]"
    ).hover()
    tooltip = page.locator("#vg-tooltip-element.visible")
    assert "cvt-13" in tooltip.inner_text()
    assert "<script>" in tooltip.inner_text()
    assert page.events == []


def test_no_text_in_a_figure_overlaps_another_or_is_cut_off(page):
    figures = page.evaluate(
        """() => [...document.querySelectorAll('.chart svg.marks')].map(svg => [
            svg.getBoundingClientRect().toJSON(),
            [...svg.querySelectorAll('text:not([stroke]):not([opacity="0"])')]
                .map(text => ({...text.getBoundingClientRect().toJSON(), text: text.textContent})),
        ])"""
    )
    assert {"0", "7a", "k11", "cvt-13", "swin-tiny"} <= {text["text"] for text in figures[0][1]}
    for frame, texts in figures:
        for text in texts:
            assert frame["left"] - 1 <= text["left"] <= text["right"] <= frame["right"] + 1, text
            assert frame["top"] - 1 <= text["top"] <= text["bottom"] <= frame["bottom"] + 1, text
        for a, b in itertools.combinations(texts, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) < 1.5, (a["text"], b["text"])


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
