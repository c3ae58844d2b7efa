"""`plot` and `chart`: one figure, as a file or as an Altair chart."""

import logging
import math
from pathlib import Path
from typing import Any

lazy import altair as alt
lazy import pandas as pd

from ablations.errors import HarnessError, unknown_name
from ablations.paths import user_path
from harness.api.sheets import Place, Query, check_place
from harness.core.files import write_atomically
from harness.store.folder import DEFAULT_RESULTS, Store
lazy from harness.api.growth import stored_growths
lazy from harness.reporting import charts
lazy from harness.reporting.choice import Names, chosen, names_in, with_rows
lazy from harness.reporting.sheet import Sheet
lazy from harness.reporting.values import summary

log = logging.getLogger(__name__)

_FINISHED = "it takes a run that finished"
_TIMED = "no accuracy has a timing at its scale, which `harness bench` makes"
# Each choice, and why it may have nothing to draw.
_AXES = {"flops": _FINISHED, "params": _FINISHED, "throughput": _TIMED, "latency": _TIMED}
_KINDS = {
    "scatter": "",
    "steps": "it takes two variants, and top1 or paper_top1 among the columns",
    "differences": "it takes a variant and its parent, with two seeds or more",
    "curves": _FINISHED,
    "losses": _FINISHED,
    "settings": "it takes a variant and its parent in two settings",
    "sizes": (
        "it takes a variant that `harness profile` or `harness bench` has measured at two image"
        " sizes, at a protocol's width"
    ),
}
_FORMATS = ("png", "svg", "pdf", "html")


def plot(
    study: Place | None = None,
    *,
    kind: str = "scatter",
    x: str = "flops",
    out: Place | None = None,
    rows: Names = None,
    columns: Names = None,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> Path:
    """Draws one figure, with a panel for each setting. The suffix of `out` sets the format."""
    query = Query(study, baseline, protocol, data, published, results)
    query.check()
    check_place("out", out)
    name = f"{'published-' * published}{_name(kind, x)}.png"
    path = Path(user_path(results), name) if out is None else user_path(out)
    if (suffix := path.suffix[1:].lower()) not in _FORMATS:
        raise unknown_name("figure format", suffix, _FORMATS)
    figure = _figure(query, kind, x, rows, columns)
    write_atomically(path, figure.render(suffix))
    log.info("Its caption: %s", figure.caption)
    for notice in charts.size_notices({path.name: figure}):
        log.warning("%s", notice)
    return path


def chart(
    table: pd.DataFrame | Place | None = None,
    *,
    kind: str = "scatter",
    x: str = "flops",
    rows: Names = None,
    columns: Names = None,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> alt.TopLevelMixin:
    """Returns the figure that `plot` draws as an Altair chart, with the caption as `description`.

    `table` is a study, or some rows of what `harness.table` returned, in the order to show.
    """
    query = Query(None, baseline, protocol, data, published, results)
    if not isinstance(table, pd.DataFrame):
        if not isinstance(table, str | Path | None):
            raise HarnessError(
                f"chart takes rows of harness.table(), or a study, not {type(table).__name__}."
            )
        return _figure(query._replace(study=table), kind, x, rows, columns).to_edit()
    if "query" in table.attrs:
        if query != Query():
            raise HarnessError(
                "These rows know their results, baseline and setting. Give those to harness.table."
            )
        query = Query(**table.attrs["query"])
    return _figure(query, kind, x, rows, columns, table).to_edit()


def _name(kind: Any, x: Any) -> str:
    """Returns the name of a figure's file, without the suffix."""
    for what, given, known in (("kind of figure", kind, _KINDS), ("axis", x, _AXES)):
        if not isinstance(given, str) or given not in known:
            raise unknown_name(what, str(given), known)
    if kind != "scatter" and x != "flops":
        raise HarnessError(f"--x is the axis of a scatter. --kind {kind} has none to choose.")
    return f"accuracy-vs-{x}" if kind == "scatter" else kind


def _figure(
    query: Query, kind: str, x: str, rows: Names, columns: Names, table: pd.DataFrame | None = None
) -> charts.Figure:
    name = _name(kind, x)
    if columns is not None and kind != "steps":
        raise HarnessError("Of the figures, only --kind steps has --columns to choose.")
    if kind != "sizes":
        if table is None:
            sheets = query.sheets(rows, columns)
        else:
            sheets = chosen(_sheets_of(table, query.sheets()), rows, columns)
        figure = charts.figure(name, sheets)
    elif query.published or query.baseline or query.data:
        raise HarnessError("--kind sizes shows no accuracy: no --published, --baseline or --data.")
    else:
        query.check()
        names = names_in(_variants(table) if table is not None and rows is None else rows, "--rows")
        store = Store(user_path(query.results))
        figure = charts.sizes_figure(stored_growths(store, query.study, names, query.protocol))
    if figure is None:
        raise HarnessError(f"There is nothing to draw: {_KINDS[kind] or _AXES[x]}.")
    return figure


def _variants(table: pd.DataFrame) -> list[str]:
    if "variant" not in table and table.index.name != "variant":
        raise HarnessError("These rows have no `variant` column. Start from harness.table().")
    if table.empty:
        raise HarnessError("There is nothing to draw: the table has no rows.")
    if "seed" in table:
        raise HarnessError(
            "A chart shows the mean over all seeds, so it takes rows of harness.table() without"
            " `per`."
        )
    return [str(name) for name in table.get("variant", table.index)]


def _sheets_of(table: pd.DataFrame, sheets: list[Sheet]) -> list[Sheet]:
    """Finds the table's rows among the stored ones. What is drawn is what the table says."""
    stored = {(row["variant"], row["setting"]): row for s in sheets for row in summary(s)}
    settings = [sheet.heading for sheet in sheets]
    wanted: dict[str, list[str]] = {}
    for name, row in zip(_variants(table), table.to_dict("records"), strict=True):
        places = [row["setting"]] if "setting" in row else settings
        found = [stored[name, place] for place in places if (name, place) in stored]
        if not (found := [each for each in found if _agree(row, each)]):
            raise HarnessError(
                f"The row {name} is not as it is stored: it was edited, or the results have"
                " changed. Filter and sort a new harness.table(), and edit the chart."
            )
        for each in found:
            wanted.setdefault(each["setting"], []).append(name)
    return [with_rows(sheets[settings.index(place)], names) for place, names in wanted.items()]


def _agree(row: dict[Any, Any], stored: dict[str, Any]) -> bool:
    """Whether the figures that charts draw are the stored ones, to a CSV file's precision."""
    drawn = ("top1", "paper_top1", "difference", "macs", "params", "images_per_s", "latency_ms")
    pairs = [(row[key], stored.get(key)) for key in drawn if key in row]
    return all(
        pd.isna(given)
        if kept is None
        else isinstance(given, int | float) and math.isclose(given, kept, abs_tol=1e-9)
        for given, kept in pairs
    )
