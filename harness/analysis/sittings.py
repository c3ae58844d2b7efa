"""Which stored speeds can stand in one column: those that one command timed together."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from harness.analysis.comparison import grouped
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.probe import Probe
from harness.store.records import SpeedRecord


class Sitting(NamedTuple):
    bench: Bench
    ended: datetime
    speeds: dict[str, SpeedRecord]  # by the rows' names


def latency_ms(speed: SpeedRecord) -> float:
    return 1000 * speed.result.latency.median_s


def sittings(
    networks: Mapping[str, tuple[Network, Probe | None]], speeds: Iterable[SpeedRecord]
) -> list[Sitting]:
    """Returns the sittings that timed any of the networks: the fullest first, of equals the latest.

    One that adds no network to those before it on the same bench is left out.
    """
    by_network = grouped(speeds, lambda record: record.inputs.network.key)
    timed: dict[tuple[Bench, str], dict[str, SpeedRecord]] = {}
    for name, (network, probe) in networks.items():
        for record in by_network.get(network.key, []):
            if probe.agrees(record.probe) if probe else record.inputs.network == network:
                timed.setdefault((record.inputs.bench, record.sitting), {})[name] = record
    found = [
        Sitting(bench, max(record.created for record in records.values()), records)
        for (bench, _), records in timed.items()
    ]
    covered: set[tuple[Bench, str]] = set()
    useful = []
    for sitting in sorted(found, key=lambda each: (len(each.speeds), each.ended), reverse=True):
        if new := {(sitting.bench, name) for name in sitting.speeds} - covered:
            covered |= new
            useful.append(sitting)
    return useful
