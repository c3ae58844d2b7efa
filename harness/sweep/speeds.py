"""Speeds from one sitting, timed in turns: a machine that drifts then treats all networks alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

from harness.core.digest import digest
from harness.core.inputs import SpeedInputs
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.probe import Probe
from harness.core.progress import each
from harness.measure.memory import total_bytes, training_bytes
from harness.model.runtime import Runtime
from harness.store.records import SpeedRecord, new_id
from harness.store.results import Speed
from harness.sweep.work import Work, naming
lazy from harness.deploy.runtimes import CompiledStopwatch
lazy from harness.measure.speed import Stopwatch
lazy from harness.model.networks import blaming
lazy from harness.sweep.slots import spare_bytes

Guard = Callable[[str], AbstractContextManager[object]]
"""Stands around all work on the variant of that name."""

_TURNS = 15
MOST_AT_ONCE = 24
_LEAST_SHARE = 0.05  # of the device's memory, for the networks whose turn it is not


def speeds(
    work: Work,
    networks: Mapping[str, Network],
    bench: Bench,
    runtime: Runtime,
    guard: Guard = nullcontext,
) -> tuple[dict[str, SpeedRecord], bool]:
    """Returns each network's timing, and whether they were reused.

    They are if one stored sitting has them all. A variant whose fault `guard` swallows is left out.
    """
    wanted: dict[str, tuple[Network, Probe]] = {}
    for name, network in networks.items():
        with guard(name), naming(name):
            wanted[name] = network, work.network_probe(network)
    # Twins are timed once, under the first of their names.
    distinct = {pair: name for name, pair in reversed(wanted.items())}
    firsts = {name: pair for name, pair in wanted.items() if distinct[pair] == name}

    def find() -> list[SpeedRecord]:
        stored, sittings = work.store.finder(SpeedRecord), dict[str, dict[str, SpeedRecord]]()
        for name, (network, probe) in firsts.items():
            for record in stored(SpeedInputs(network=network, bench=bench).key):
                if probe.agrees(record.probe) and not work.fresh:
                    sittings.setdefault(record.sitting, {})[name] = record
        return next((list(s.values()) for s in sittings.values() if len(s) == len(firsts)), [])

    def measure() -> list[SpeedRecord]:
        sitting, waiting = new_id(), {name: network for name, (network, _) in firsts.items()}
        return [
            SpeedRecord(
                inputs=SpeedInputs(network=group[name], bench=bench),
                sitting=sitting,
                probe=firsts[name][1],
                result=speed,
            )
            for group in _groups(work, waiting, bench.batch_size, runtime)
            for name, speed in _in_turns(group, bench, runtime, guard, work.progress)
        ]

    records, reused = work.store.reuse_or_measure(digest(bench.model_dump()), find, measure)
    by_network: dict[str, list[SpeedRecord]] = {}
    for record in records:
        by_network.setdefault(record.inputs.network.key, []).append(record)
    timed = {
        name: record
        for name, (network, probe) in wanted.items()
        for record in by_network.get(network.key, [])
        if probe.agrees(record.probe)
    }
    return timed, reused


def _groups(
    work: Work, networks: dict[str, Network], batch_size: int, runtime: Runtime
) -> Iterator[dict[str, Network]]:
    """Splits the networks into groups that fit in memory together."""
    group: dict[str, Network] = {}
    costs = {name: work.cost(network)[0] for name, network in networks.items()}
    steps = (training_bytes(cost, batch_size, runtime.precision) for cost in costs.values())
    spare = spare_bytes(runtime.device, max(steps, default=0))
    room, held = max(spare, _LEAST_SHARE * total_bytes(runtime.device)), 0
    for name, network in networks.items():
        size = 12 * (costs[name].params + batch_size * network.image_size**2)
        if group and (held + size > room or len(group) == MOST_AT_ONCE):
            yield group
            group, held = {}, 0
        group[name], held = network, held + size
    if group:
        yield group


def _in_turns(
    networks: dict[str, Network], bench: Bench, runtime: Runtime, guard: Guard, progress: bool
) -> list[tuple[str, Speed]]:
    eager = bench.mode.runtime == "eager"
    first, *others = networks
    title = f"Timing {first}" + f" and {len(others)} more" * bool(others)
    watches: dict[str, Stopwatch | CompiledStopwatch] = {}
    with runtime.session(seed=0):
        for name in each("Warming up" if eager else "Compiling", networks, progress):
            with guard(name), naming(name), blaming(networks[name]):
                watches[name] = (
                    Stopwatch(networks[name], bench.batch_size, runtime)
                    if eager
                    else CompiledStopwatch(networks[name], bench, runtime)
                )
        for turn in each(title, range(1, _TURNS + 1), progress):
            for name in list(watches):
                watch = watches.pop(name)
                with guard(name), naming(name), blaming(networks[name]):
                    watch.sample_until(turn / _TURNS)
                    watches[name] = watch
    return [(name, watch.speed()) for name, watch in watches.items()]
