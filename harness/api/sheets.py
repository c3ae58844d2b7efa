"""The analysed rows that a table, a report or a figure is asked to show."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ablations import catalogue, protocols
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.variant import plain_figure
from harness.core.network import Network
from harness.core.progress import each
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.records import SpeedRecord
from harness.sweep.work import Work, naming
lazy from harness.reporting.choice import Names, chosen, names_in, stored_name
lazy from harness.reporting.selection import Selection
lazy from harness.reporting.sheet import Sheet, published_sheet

Place = str | Path


def check_place(name: str, value: object, optional: bool = True) -> None:
    if not isinstance(value, str | PathLike) and not (optional and value is None):
        raise HarnessError(f"{name} takes a name or a path, not {type(value).__name__}.")


class Query(NamedTuple):
    """The arguments that say which stored results are meant."""

    study: Place | None = None
    baseline: str | None = None
    protocol: Place | None = None
    data: Place | None = None
    published: bool = False
    results: Place = DEFAULT_RESULTS

    def check(self) -> None:
        """Refuses an argument of the wrong type."""
        for name in ("study", "baseline", "protocol", "data"):
            check_place(name, getattr(self, name))
        check_place("results", self.results, optional=False)

    def sheets(self, rows: Names = None, columns: Names = None) -> list[Sheet]:
        """Returns a sheet for each setting, or the one sheet of published figures."""
        self.check()
        rows = names_in(rows, "--rows") or None
        store = Store(user_path(self.results))
        study, baseline = (str(name) if name else None for name in (self.study, self.baseline))
        if not self.published:
            named = list(filter(None, [study, baseline]))
            selection = Selection(store, named, self.protocol, self.data)
            return chosen(selection.of_study(study, baseline), rows, columns)
        if self.protocol or self.data:
            raise HarnessError(
                "--published has one setting, the papers'. Leave out --protocol and --data."
            )
        return chosen([_published(store, study, baseline, rows)], rows, columns)


def _published(store: Store, study: str | None, baseline: str | None, rows: Names) -> Sheet:
    """Counts the variants that have a published figure, or only those that the rows need."""
    found = catalogue.select([study] if study else catalogue.BUILT_IN)
    variants = {v.name: v for v in found if plain_figure(v.published)}
    if not variants:
        raise HarnessError(
            f"{study} has no published figure at 224 px without pre-training or EMA."
        )
    baseline = baseline and stored_name(baseline, list(variants), "baseline")
    if names := [stored_name(name, list(variants)) for name in names_in(rows, "--rows")]:
        parents = (variants[name].parent for name in names)
        needed = {*names, baseline, *(parent.name for parent in parents if parent)}
        variants = {name: variant for name, variant in variants.items() if name in needed}
    paper, work = protocols.protocol("paper"), Work(store, progress=True)
    speeds, counted = store.scan(SpeedRecord), []
    probed = {speed.inputs.network.key for speed in speeds if speed.probe}
    for variant in each("Counting", variants.values(), visible=True):
        network = Network.of(variant, paper.conditions, paper.classes)
        with naming(variant.name):
            probe = work.network_probe(network) if network.key in probed else None
            counted.append((variant, network, work.cost(network)[0], probe))
    return published_sheet(counted, speeds, baseline)
