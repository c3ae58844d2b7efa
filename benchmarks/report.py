"""`harness report` over 500 and 5,000 made-up training records. Run it from the project's root."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from harness.store import Store
from tests import made_up


def fill(store: Store, settings: int, seeds: int) -> None:
    draw = random.Random(0)
    for setting in range(settings):
        for variant in harness.list_variants()[:50]:
            level = draw.uniform(80, 90)
            scores = [draw.gauss(level, 0.3) for _ in range(seeds)]
            runs = made_up.seeds(variant.name, *scores, epochs=30 + setting)
            cost = made_up.cost(runs[0], draw.randrange(10**6, 10**7), draw.randrange(10**6, 10**7))
            for record in (*runs, cost, made_up.speed(runs[0], draw.uniform(1000, 9000))):
                store.save(record)


def main() -> None:
    print("| Records | Settings × variants × seeds | Seconds |\n|--:|---|--:|")
    for settings, seeds in ((1, 10), (1, 100), (4, 25)):
        with tempfile.TemporaryDirectory() as folder:
            fill(Store(Path(folder)), settings, seeds)
            started = time.perf_counter()
            command = [sys.executable, "-m", "harness", "report", "--results", folder]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - started
        print(f"| {settings * 50 * seeds:,} | {settings} × 50 × {seeds} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
