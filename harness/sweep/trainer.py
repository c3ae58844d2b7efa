"""Takes one job from the store, or trains it and puts it there."""

import base64
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from filelock import Timeout

from ablations.errors import ModelError
from harness.core.files import cache_folder
from harness.data.dataset import Dataset
from harness.model.runtime import Runtime
from harness.store.folder import Store
from harness.store.records import SpeedRecord, TrainingRecord
from harness.sweep.plan import Job
from harness.train.distributed import SINGLE_PROCESS, World
lazy from harness.model.networks import blaming
lazy from harness.model.provenance import Provenance, save
lazy from harness.train.loop import train, view_for
lazy from harness.train.state import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Done:
    """A job's record, or why it has none."""

    job: Job
    record: TrainingRecord | None = None
    reused: bool = False
    error: str | None = None
    speed: SpeedRecord | None = None  # if the job had to time its network where it ran


def weights_path(key: str, ema: bool = False) -> Path:
    return cache_folder("weights") / f"{key}{'.ema' if ema else ''}.safetensors"


def stored(store: Store, job: Job, reclaim: bool = False) -> Done | None:
    """A run that was made under another name is reused too, and stored under this one.

    `reclaim` says that the name has stood for something else since.
    """
    if not (found := store.find(TrainingRecord, job.inputs)):
        return None
    own = [record for record in found if record.label.variant == job.label.variant]
    record = (own or found)[0]
    if reclaim or record.label.model_dump_json() != job.label.model_dump_json():
        record = record.model_copy(update={"label": job.label, "labelled": datetime.now(UTC)})
        store.save(record)
    return Done(job, record, reused=True)


def displaced(store: Store, job: Job) -> bool:
    """Whether the job's name last stood for another definition, or had another label."""
    runs = store.scan(TrainingRecord, job.label.variant)
    rivals = [run for run in runs if run.inputs.conditions == job.inputs.conditions]
    latest = max(rivals, key=lambda run: run.asked, default=None)
    if latest is None:
        return False
    same_inputs = latest.inputs.model_copy(update={"seed": job.inputs.seed}) == job.inputs
    return not same_inputs or latest.label.model_dump_json() != job.label.model_dump_json()


@dataclass(frozen=True)
class Trainer:
    store: Store
    data: Dataset
    runtime: Runtime
    progress: bool
    world: World = SINGLE_PROCESS

    def attempt(self, job: Job, wait: bool) -> Done | None:
        """None if another command is training it and `wait` is false."""
        try:
            with self.store.lock(TrainingRecord, job.inputs).acquire(blocking=wait):
                return stored(self.store, job) or self._train(job)
        except Timeout:
            return None
        except ModelError as error:
            if self.world.size > 1:
                raise  # the other processes are left in the middle of a step
            return Done(job, error=str(error))

    def follow(self, job: Job) -> None:
        """The part of a process that does not lead."""

        train(job.inputs, self.data, self.runtime, job.start, world=self.world)

    def _train(self, job: Job) -> Done:

        inputs = job.inputs
        key = TrainingRecord.key_of(inputs, TrainingRecord.REVISION)
        checkpoint, title = Checkpoint(key), f"Training {job}" if self.progress else None
        self.world.broadcast(job)
        with blaming(inputs.network):
            result, state = train(
                inputs, self.data, self.runtime, job.start, checkpoint, self.world, title
            )
        record = TrainingRecord(
            revision=TrainingRecord.REVISION, inputs=inputs, label=job.label, result=result
        )
        provenance = Provenance(
            network=inputs.network,
            conditions=inputs.conditions,
            preprocessing=view_for(inputs, job.start),
            classes=self.data.classes,
            data=inputs.data,
            trained_on=base64.b64encode(self.data.train.facts["pixels"].tobytes()).decode(),
        )
        for ema, model in ((False, state.model), (True, state.ema)):
            if model is not None and result.status == "ok":
                save(weights_path(key, ema), model, provenance)
        self.store.save(record)  # last, since a run that is stored is never taken up again
        checkpoint.remove()
        return Done(job, record)


Attempt = Callable[..., Done | None]
Map = Callable[[Callable[[Job], Done | None], list[Job]], Iterable[Done | None]]


def work_through(jobs: list[Job], attempt: Attempt, map_jobs: Map = map) -> Iterator[Done]:
    """First the jobs that nobody else is on, and then a wait for the others."""
    taken = []
    for job, done in zip(jobs, map_jobs(partial(attempt, wait=False), jobs), strict=True):
        if done is None:
            taken.append(job)
        else:
            yield done
    if taken:
        log.info("Waiting for %d runs that another command is training.", len(taken))
        yield from filter(None, map_jobs(partial(attempt, wait=True), taken))
