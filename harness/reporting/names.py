"""The papers' numbers for the ConvNeXt roadmap's rows. Every other name is shown whole."""

import re
from collections.abc import Iterable

_STEP = re.compile(r"convnext-(base-)?(?:step|(k)ernel)(\d+[a-c]?)")
_FEWEST_STEPS = 3  # one or two numbers among names would be a riddle


def step_numbers(names: Iterable[str]) -> dict[str, str]:
    """Maps `convnext-step7a` to `7a`, the kernel sweep to `k5` and the large regime to `B2`."""
    steps = {
        name: ("B" if step[1] else "") + (step[2] or "") + step[3]
        for name in names
        if (step := _STEP.fullmatch(name))
    }
    return steps if len(steps) >= _FEWEST_STEPS else {}


def is_on_roadmap(name: str) -> bool:
    """Whether it is a numbered step, which the kernel sweep's rows are not."""
    return bool((step := _STEP.fullmatch(name)) and not step[2])


def step_number_notes(names: Iterable[str]) -> list[str]:
    """Explains the numbers that these rows go by, if any do."""
    numbers = step_numbers(names).values()
    parts = ["Numbers are the steps of the ConvNeXt roadmap"]
    parts += ["k is a kernel size"] * any("k" in number for number in numbers)
    parts += ["B is the large regime"] * any("B" in number for number in numbers)
    return ["; ".join(parts) + "."] * bool(numbers)
