"""The curves of a run that is still training, for any process that follows the results folder."""

from collections.abc import Sequence
from contextlib import suppress

from ablations.errors import HarnessError
from ablations.specs.base import Items
from harness.core.inputs import TrainingInputs
from harness.core.probe import Probe
from harness.store.folder import Store
from harness.store.records import Record
from harness.store.results import Epoch


class LiveRecord(Record):
    """The epochs that a checkpoint holds. The run's record takes over its id, and replaces it."""

    FOLDER = "live"

    inputs: TrainingInputs
    probe: Probe
    epochs: Items[Epoch]
    shared: bool = False  # whether other runs have had the device too


class LiveCurves:
    """Keeps one run's live record. A fault in that never stops the run."""

    def __init__(self, store: Store, inputs: TrainingInputs, probe: Probe) -> None:
        self._store, self._inputs, self._probe = store, inputs, probe

    def continued_by(self, epochs: Sequence[Epoch]) -> LiveRecord | None:
        """Returns the live record that these epochs go on from. A run that began anew has none."""
        fitting = (r for r in self._stored() if r.epochs == tuple(epochs[: len(r.epochs)]))
        return next(fitting, None)

    def update(self, epochs: Sequence[Epoch], shared: bool) -> None:
        earlier = self.continued_by(epochs)
        if earlier is None:
            self.remove()
        if len(epochs) > (len(earlier.epochs) if earlier else 0):
            record = earlier or LiveRecord(inputs=self._inputs, probe=self._probe, epochs=())
            with suppress(HarnessError):
                self._store.save(
                    record.model_copy(update={"epochs": tuple(epochs), "shared": shared})
                )

    def remove(self) -> None:
        with suppress(OSError):
            for path in (self._store.root / LiveRecord.FOLDER).glob(f"{self._inputs.key}.*.json"):
                path.unlink()

    def _stored(self) -> list[LiveRecord]:
        with suppress(HarnessError):
            found = self._store.finder(LiveRecord)(self._inputs.key)
            return [record for record in found if self._probe.agrees(record.probe)]
        return []
