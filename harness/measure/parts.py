"""The parts that costs and times are broken down by: stages, and kinds of operator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod

from torch import nn

from harness.model.stages import stages_of

OTHER = "other"


def convolution_kind(weight_shape: Sequence[int], groups: int) -> str:
    if groups > 1 and weight_shape[1] == 1:
        return "depthwise"
    return "pointwise" if prod(weight_shape[2:]) == 1 else "convolution"


@contextmanager
def following_stages(model: nn.Module) -> Iterator[Callable[[], str]]:
    """Yields a function that names the stage that is running."""
    running: list[str] = []

    def leave(*_: object) -> None:
        running.pop()

    with ExitStack() as hooks:
        for name, stage in stages_of(model).items():

            def enter(*_: object, name: str = name) -> None:
                running.append(name)

            for module in stage.modules():  # a ModuleList is never called itself
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield lambda: running[0] if running else OTHER
