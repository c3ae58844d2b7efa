"""How often the verdicts go wrong in simulated studies. Run it from the project's root."""

import numpy as np

from tests.test_statistics import simulated, steps

STUDIES = 4000


def main() -> None:
    random = np.random.default_rng(0)
    print("| One variant's spread | Studies with a false verdict |\n|--:|--:|")
    for factor in (1, 2, 3, 5, 10, 20):
        spreads = [0.2] * 6 + [0.2 * factor] + [0.2] * 6
        studies = (steps(simulated(random, spreads=spreads))[0] for _ in range(STUDIES))
        wrong = sum(any(step.verdict != "unresolved" for step in study) for study in studies)
        print(f"| ×{factor} | {wrong / STUDIES:.1%} |")


if __name__ == "__main__":
    main()
