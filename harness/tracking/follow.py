"""Watches a results folder for what its rows add, wherever they are trained."""

import time
from collections.abc import Callable, Collection, Iterator

from harness.store.folder import Store
from harness.store.live import LiveRecord
from harness.store.records import TrainingRecord
from harness.store.rows import RowRecord
from harness.tracking.messages import WandbRun
from harness.tracking.payload import live_run, runs_of_rows

_PAUSE_PER_ANALYSIS = 10  # so that analysing the records takes at most a tenth of one core


class Follower:
    def __init__(self, store: Store, is_sent: Callable[[str], bool]) -> None:
        self._store, self._is_sent = store, is_sent
        self._seeds: dict[str, Collection[int]] = {}  # by the name of a row's file
        self._rows: dict[str, RowRecord] = {}
        self._epochs: dict[str, int] = {}  # that each live run had when it was last yielded
        self._files: set[str] = set()
        self._due = 0.0

    def add(self, row: str, seeds: Collection[int]) -> None:
        self._seeds[row], self._files = seeds, set()

    def news(self) -> Iterator[WandbRun]:
        """Yields the runs whose curves have grown, and after any run ends, all that are stored."""
        yield from self._live()
        files = {path.name for path in (self._store.root / TrainingRecord.FOLDER).glob("*.json")}
        if files != self._files and time.monotonic() >= self._due:
            started = time.process_time()
            runs, self._files = runs_of_rows(self._store, self._seeds, self._is_sent), files
            self._due = time.monotonic() + _PAUSE_PER_ANALYSIS * (time.process_time() - started)
            yield from runs

    def _live(self) -> Iterator[WandbRun]:
        if unread := self._seeds.keys() - self._rows.keys():
            find = self._store.finder(RowRecord)
            self._rows |= {r.file_name: r for name in unread for r in find(name.partition(".")[0])}
        for live in self._store.scan(LiveRecord):
            if self._epochs.get(live.id) == len(live.epochs):
                continue
            key = live.inputs.at_seed(0).key
            for name, row in self._rows.items():
                is_its = name.startswith(key) and row.probe.agrees(live.probe)
                if is_its and live.inputs.seed in self._seeds.get(name, ()):
                    self._epochs[live.id] = len(live.epochs)
                    yield live_run(row, live)
