"""`table`, `compare`, `effects`, `report`, `plot` and `sync`: views of what is stored."""

from contextlib import suppress
from pathlib import Path

lazy import pandas as pd

from ablations import catalogue, protocols
from ablations.errors import HarnessError, unknown_name
from ablations.paths import user_path
from ablations.specs.variant import plain_figure
from harness.core.files import write_atomically
from harness.core.network import Network
from harness.core.progress import each
from harness.reporting.effects import effect_notes, effect_values
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import SpeedRecord
from harness.sweep.work import Work, naming
from harness.tracking.publish import Tracking, publish
lazy from harness.reporting import charts
lazy from harness.reporting.page import figures_of_report, report_files
lazy from harness.reporting.selection import Selection
lazy from harness.reporting.sheet import Sheet, published_sheet
lazy from harness.reporting.values import frame

Place = str | Path


def table(
    study: Place | None = None,
    *,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> pd.DataFrame:
    """Returns the rows of `table.csv`: one for each variant in each setting."""

    return frame(_sheets(study, baseline, protocol, data, published, results))


def compare(
    *targets: str,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    results: Place = DEFAULT_RESULTS,
) -> list[Sheet]:
    """Sets the others against the first, or a study's steps against their parents, by setting."""

    named = [*filter(None, [baseline]), *targets]
    selection = Selection(Store(user_path(results)), named, protocol, data)
    if not targets:
        raise HarnessError("Name two variants, or a study. `harness runs` lists what is stored.")
    if len(targets) == 1 and (catalogue.is_study(targets[0]) or targets[0].endswith(".py")):
        return selection.of_study(targets[0], baseline)
    return selection.of_variants(named)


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
    sheets = [
        sheet for sheet in _sheets(study, None, protocol, data, False, results) if sheet.grids
    ]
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
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> list[Path]:
    """Writes the report's files to `out`, by default a folder in the results folder."""
    sheets = _sheets(study, baseline, protocol, data, published, results)

    folder = (
        Path(user_path(results), "published" if published else "report")
        if out is None
        else user_path(out)
    )
    title = "Published results" if published else "Ablation results"
    files = report_files(f"{title}: {Path(study).stem}" if study else title, sheets)
    outdated = figures_of_report(folder) - files.keys()
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in outdated:  # beside the new tables, they would pass for theirs
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in files]


def plot(
    study: Place | None = None,
    *,
    kind: str = "scatter",
    x: str = "flops",
    out: Place | None = None,
    baseline: str | None = None,
    protocol: Place | None = None,
    data: Place | None = None,
    published: bool = False,
    results: Place = DEFAULT_RESULTS,
) -> Path:
    """Draws one figure, with a panel for each setting. The suffix of `out` sets the format."""
    sheets = _sheets(study, baseline, protocol, data, published, results)

    panels = charts.all_panels(sheets, kind, x)
    if not panels:
        raise HarnessError(f"There is nothing to draw: {_NEEDS[x if kind == 'scatter' else kind]}.")
    name = f"accuracy-vs-{x}" if kind == "scatter" else kind
    path = (
        Path(user_path(results), f"{'published-' * published}{name}.png")
        if out is None
        else user_path(out)
    )
    write_atomically(path, charts.render(charts.figure(panels), path.suffix[1:].lower()))
    return path


_NEEDS = {
    **dict.fromkeys(["flops", "params", "curves"], "it takes a run that finished"),
    "throughput": "no accuracy has a timing at its scale, which `harness bench` makes",
    "settings": "it takes a variant and its parent in two settings",
    "steps": "it takes two variants",
    "differences": "it takes a variant and its parent, with two seeds or more",
}


def sync(*, results: Place = DEFAULT_RESULTS, progress: bool = True) -> Tracking:
    """Publishes the stored runs that the wandb project does not have from this folder yet."""
    sheets = _sheets(None, None, None, None, False, results)
    tracking = publish(sheets, user_path(results), progress, online_only=True)
    if tracking.mode == "failed":
        raise HarnessError(f"wandb failed: {tracking.problem}. The records are safe; try again.")
    if tracking.mode != "online":
        raise HarnessError(
            f"wandb is {tracking.mode}. Run `wandb login`, and unset WANDB_MODE if it is set."
        )
    return tracking


def _sheets(
    study: Place | None,
    baseline: str | None,
    protocol: Place | None,
    data: Place | None,
    published: bool,
    results: Place,
) -> list[Sheet]:

    store, name = Store(user_path(results)), str(study) if study else None
    if not published:
        named = list(filter(None, [name, baseline]))
        return Selection(store, named, protocol, data).of_study(name, baseline)
    if protocol or data:
        raise HarnessError(
            "--published has one setting, the papers'. Leave out --protocol and --data."
        )
    return [_published(store, name, baseline)]


def _published(store: Store, study: str | None, baseline: str | None) -> Sheet:

    chosen = catalogue.select([study] if study else catalogue.BUILT_IN)
    variants = {v.name: v for v in chosen if plain_figure(v.published)}
    if not variants:
        raise HarnessError(
            f"{study} has no published figure at 224 px without pre-training or EMA."
        )
    if (
        baseline
        and baseline not in variants
        and (baseline := catalogue.variant(baseline).name) not in variants
    ):
        raise unknown_name("baseline", baseline, variants)
    paper, work = protocols.protocol("paper"), Work(store, progress=True)
    speeds, counted = store.scan(SpeedRecord), []
    probed = {speed.inputs.network.key for speed in speeds if speed.probe}
    for variant in each("Counting", variants.values(), visible=True):
        network = Network.of(variant, paper.conditions, paper.classes)
        with naming(variant.name):
            probe = work.network_probe(network) if network.key in probed else None
            counted.append((variant, network, work.cost(network)[0], probe))
    return published_sheet(counted, speeds, baseline)
