"""Speeds from the store, or else timed in turns: a machine that drifts then treats all alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext

from harness.core.inputs import SpeedInputs
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.progress import each
from harness.measure.memory import total_bytes
from harness.model.runtime import Runtime
from harness.store.records import CostRecord, SpeedRecord
from harness.store.results import Speed
from harness.sweep.work import Work, naming
lazy from harness.measure.speed import Stopwatch
lazy from harness.model.networks import blaming

Guard = Callable[[str], AbstractContextManager[object]]
"""Stands around all work on the variant of that name."""

_TURNS = 15
_MOST_AT_ONCE = 24  # nothing is stored until a group is done
_WAITING_SHARE = 0.05  # of the device's memory, for the networks whose turn it is not


def speeds(
    work: Work,
    networks: Mapping[str, Network],
    bench: Bench,
    runtime: Runtime,
    fresh: bool = False,
    guard: Guard = nullcontext,
) -> dict[str, tuple[SpeedRecord, bool]]:
    """With whether each was reused. A variant whose fault `guard` swallows is left out."""
    found: dict[str, tuple[SpeedRecord, bool]] = {}
    for group in _groups(work, dict(networks), bench.batch_size, runtime):
        asked = {name: SpeedInputs(network=group[name], bench=bench) for name in group}
        with ExitStack() as locks:
            # In one order, so that two commands cannot wait for each other.
            for name in sorted(asked, key=lambda name: _identity(group[name])):
                locks.enter_context(work.store.lock(SpeedRecord, asked[name]))
                if not fresh and (records := work.store.find(SpeedRecord, asked[name])):
                    found[name] = records[0], True
                    del group[name]
            for name, result in _in_turns(group, bench.batch_size, runtime, guard, work.progress):
                record = SpeedRecord(
                    revision=SpeedRecord.REVISION, inputs=asked[name], result=result
                )
                work.store.save(record)
                found[name] = record, False
    return found


def _identity(network: Network) -> str:
    return CostRecord.key_of(network, CostRecord.REVISION)


def _groups(
    work: Work, waiting: dict[str, Network], batch_size: int, runtime: Runtime
) -> Iterator[dict[str, Network]]:
    """A network's second name comes in a later group, and finds it stored."""
    while waiting:
        group: dict[str, Network] = {}
        room = _WAITING_SHARE * total_bytes(runtime.device)
        for name, network in list(waiting.items()):
            if _identity(network) not in map(_identity, group.values()):
                params = work.cost(name, network)[0].result.params
                room -= 12 * (params + batch_size * network.image_size**2)
                if group and (room < 0 or len(group) == _MOST_AT_ONCE):
                    break
                group[name] = waiting.pop(name)
        yield group


def _in_turns(
    networks: dict[str, Network], batch_size: int, runtime: Runtime, guard: Guard, progress: bool
) -> list[tuple[str, Speed]]:
    if not networks:
        return []

    first, *others = networks
    title = f"Timing {first}" + f" and {len(others)} more" * bool(others)
    watches: dict[str, Stopwatch] = {}
    with runtime.session(seed=0):
        for name in each("Warming up", networks, progress):
            with guard(name), naming(name), blaming(networks[name]):
                watches[name] = Stopwatch(networks[name], batch_size, runtime)
        for turn in each(title, range(1, _TURNS + 1), progress):
            for name in list(watches):
                watch = watches.pop(name)
                with guard(name), naming(name), blaming(networks[name]):
                    watch.sample_until(turn / _TURNS)
                    watches[name] = watch
    return [(name, watch.speed()) for name, watch in watches.items()]
