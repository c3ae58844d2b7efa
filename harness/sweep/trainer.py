"""Takes one job from the store, or trains it and puts it there."""

import base64
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from filelock import Timeout

from ablations.errors import ModelError
from harness.core.digest import digest
from harness.data.dataset import Dataset
from harness.data.splitting import validation_split
from harness.model.runtime import Runtime
from harness.store.folder import Store
from harness.store.live import LiveCurves
from harness.store.records import TrainingRecord
from harness.sweep.jobs import Done, Job
from harness.train.distributed import SINGLE_PROCESS, World
from harness.train.view import view_for
lazy from harness.measure.probe import probe_network
lazy from harness.model.networks import blaming
lazy from harness.model.provenance import Provenance, save
lazy from harness.train.loop import train
lazy from harness.train.state import Checkpoint, State


@dataclass(frozen=True)
class Trainer:
    store: Store
    data: Dataset
    runtime: Runtime
    progress: bool
    world: World = SINGLE_PROCESS

    def attempt(self, job: Job, wait: bool) -> Done | None:
        """Returns how the job ended, or None if another command has it and `wait` is false."""
        key = job.inputs.key
        try:
            (record, *_), reused = self.store.reuse_or_measure(
                key,
                lambda: job.reusable(self.store.finder(TrainingRecord)(key)),
                lambda: [self._train(job)],
                wait,
            )
        except Timeout:
            return None
        except ModelError as error:
            if self.world.size > 1:
                raise  # the other processes are left in the middle of a step
            return Done(error=str(error))
        if not reused:
            _checkpoint(job).remove()
            self._live(job).remove()
        return Done(record, reused)

    def follow(self, job: Job) -> None:
        """Trains along, in a process other than the main one."""
        train(job.inputs, self._data_of(job), self.runtime, job.start, world=self.world)

    @cached_property
    def _validation(self) -> Dataset:
        return validation_split(self.data)

    def _data_of(self, job: Job) -> Dataset:
        return self._validation if job.is_trial else self.data

    def _live(self, job: Job) -> LiveCurves:
        return LiveCurves(self.store, job.inputs, job.probe)

    def _train(self, job: Job) -> TrainingRecord:
        inputs, title = job.inputs, f"Training {job}" if self.progress else None
        is_users = inputs.network.has_user_code
        if is_users and probe_network(inputs.network).code != job.network_probe.code:
            raise ModelError(
                "A file that it imports changed after the command began. Run it again."
            )
        self.world.broadcast(job)
        data, live = self._data_of(job), self._live(job)
        checkpoint = _checkpoint(job, None if job.is_trial else live)
        with blaming(inputs.network):
            result, state = train(
                inputs, data, self.runtime, job.start, checkpoint, self.world, title
            )
        if job.is_trial:
            result = result.model_copy(update={"by_class": None})
        record = TrainingRecord(inputs=inputs, probe=job.probe, result=result)
        if followed := live.continued_by(result.epochs):
            record = record.model_copy(update={"id": followed.id, "was_live": True})
        if result.status == "ok" and not job.is_trial:
            self._save_weights(job, record, state)  # first: a stored run is never taken up again
        return record

    def _save_weights(self, job: Job, record: TrainingRecord, state: State) -> None:
        seen = self.data.train.facts["pixels"]
        if job.start:
            seen = np.union1d(seen, job.start.seen_images())
        provenance = Provenance(
            network=job.inputs.network,
            conditions=job.inputs.conditions,
            preprocessing=view_for(job.inputs, job.start),
            classes=self.data.classes,
            data=job.inputs.data,
            trained_on=base64.b64encode(seen.tobytes()).decode(),
            probe=job.network_probe,
            saw_imagenet=job.inputs.saw_imagenet,
        )
        self.store.hide_weights_from_git()
        for ema, model in ((False, state.model), (True, state.ema)):
            if model is not None:
                save(self.store.weights_path(record, ema), model, provenance)


def _checkpoint(job: Job, live: LiveCurves | None = None) -> Checkpoint:
    return Checkpoint(
        digest([job.inputs.key, job.probe.model_dump()]), live.update if live else None
    )
