"""`table`, `compare`, `effects`, `report` and `sync`: views of what is stored."""

from contextlib import suppress
from pathlib import Path
from typing import overload

lazy import pandas as pd

from ablations import catalogue
from ablations.errors import HarnessError, unknown_name
from ablations.paths import user_path
from harness.api.arguments import checked
from harness.api.sheets import Place, Query, check_place
from harness.api.shown import Shown
from harness.core.files import write_atomically
from harness.reporting.effects import effect_notes, effect_values
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.tracking.publish import Tracking, publish
lazy from harness.reporting.choice import Names, names_in
lazy from harness.reporting.classes import class_values
lazy from harness.reporting.display import sheets_html
lazy from harness.reporting.page import files_of_report, report_files
lazy from harness.reporting.selection import Selection
lazy from harness.reporting.sheet import Sheet
lazy from harness.reporting.values import frame, long_frame

_PER = ("variant", "seed", "epoch")


def table(
    study: Place | None = None,
    *,
    per: str = "variant",
    rows: Names = None,
    columns: Names = None,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> pd.DataFrame:
    """Returns a row for each variant in each setting, as in `table.csv`, or `per` seed or epoch."""
    if not isinstance(per, str) or per not in _PER:
        raise unknown_name("value of per", str(per), _PER)
    query = Query(study, baseline, protocol, data, published, results)
    if per == "variant":
        found = frame(query.sheets(rows, columns))
        # `chart` finds the rows again by this, which pandas keeps through filtering and sorting.
        found.attrs["query"] = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in query._replace(results=user_path(results).absolute())
            ._asdict()
            .items()
        }
        return found
    if published:
        raise HarnessError(f"Published figures have no row for each {per}.")
    sheets = query.sheets(rows)
    found, keys = long_frame(sheets, per == "epoch"), names_in(columns, "columns")
    if unknown := [key for key in keys if key not in found]:
        raise unknown_name("column", unknown[0], found.columns)
    keys = keys and ["variant", "seed", per, *keys, *["setting"] * (len(sheets) > 1)]
    return found[list(dict.fromkeys(keys))] if keys else found


@overload
def compare(*targets: str, by: None = None, **options: Place | None) -> list[Sheet]: ...
@overload
def compare(*targets: str, by: str, **options: Place | None) -> pd.DataFrame: ...
@checked  # type: ignore[misc]
def compare(
    *targets: str,
    by: str | None = None,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    results: Place = DEFAULT_RESULTS,
) -> list[Sheet] | pd.DataFrame:
    """Sets the others against the first, or a study's steps against their parents, by setting.

    With `by="class"`, returns a row for each class of each such pair instead.
    """
    if by not in (None, "class"):
        raise unknown_name("value of --by", by, ["class"])
    named = [*filter(None, [baseline]), *targets]
    selection = Selection(Store(user_path(results)), named, protocol, data)
    if not targets:
        raise HarnessError("Name two variants, or a study. `harness runs` lists what is stored.")
    if len(targets) == 1 and (catalogue.is_study(targets[0]) or targets[0].endswith(".py")):
        sheets = selection.of_study(targets[0], baseline)
    else:
        sheets = selection.of_variants(named)
    return pd.DataFrame(class_values(sheets)) if by else Shown(sheets, sheets_html)


def effects(
    study: Place | None = None,
    *,
    protocol: Place | None = None,
    data: Place | None = None,
    results: Place = DEFAULT_RESULTS,
) -> pd.DataFrame:
    """Returns the main effects and two-way interactions of the stored grids, a row each."""
    sheets = grid_sheets(study, protocol, data, results)
    return pd.DataFrame([row for s in sheets for grid in s.grids for row in effect_values(s, grid)])


def grid_sheets(
    study: Place | None, protocol: Place | None, data: Place | None, results: Place
) -> list[Sheet]:
    """Returns the settings in which a study, or a variant's study, has a grid."""
    if study and not catalogue.is_study(str(study)):
        with suppress(HarnessError):
            study = catalogue.variant(str(study)).study
    query = Query(study, protocol=protocol, data=data, results=results)
    sheets = [sheet for sheet in query.sheets() if sheet.grids]
    found = [grid for sheet in sheets for grid in sheet.grids]
    if not any(grid.effects for grid in found):
        advice = "Run one, as in `harness run convnext-tiny --set kernel_size=3,7 --seeds 3`."
        reasons = [note for grid in found for note in effect_notes(grid)] or [advice]
        raise HarnessError(f"No whole grid is stored. {reasons[0]}")
    return sheets


def report(
    study: Place | None = None,
    *,
    out: Place | None = None,
    rows: Names = None,
    columns: Names = None,
    bare: bool = False,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> list[Path]:
    """Writes the report's files to `out`, by default a folder in the results folder.

    `bare` makes `table.tex` a `tabular` alone, for a float and a caption of your own.
    """
    check_place("out", out)
    sheets = Query(study, baseline, protocol, data, published, results).sheets(rows, columns)
    kind = "published" if published else "ablation"
    usual = Path(user_path(results), "published" if published else "report")
    folder, stem = usual if out is None else user_path(out), Path(study or "").stem
    title = f"{kind.title()} results" + f": {stem}" * bool(stem)
    files = report_files(title, kind + f"-{stem}" * bool(stem), sheets, bare)
    outdated = files_of_report(folder) - files.keys()
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in outdated:  # beside the new tables, they would pass for theirs
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in files]


@checked
def sync(*, results: Place = DEFAULT_RESULTS, progress: bool = True) -> Tracking:
    """Publishes the stored runs that the wandb project does not have from this folder yet."""
    sheets = Query(results=results).sheets()
    tracking = publish(sheets, user_path(results), progress, online_only=True)
    if tracking.mode == "failed":
        raise HarnessError(f"wandb failed: {tracking.problem}. The records are safe; try again.")
    if tracking.mode != "online":
        raise HarnessError(
            f"wandb is {tracking.mode}. Run `wandb login`, and unset WANDB_MODE if it is set."
        )
    return tracking
