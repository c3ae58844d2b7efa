"""The global random generators that a model may draw from: torch's, NumPy's and Python's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_all(seed: int, device: torch.device) -> None:
    """Seeds the host and this one device, which is much faster than `torch.manual_seed`."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds them all, and gives the caller's states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        others, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
        with torch.random.fork_rng(others, device_type=kind):
            seed_all(seed, device)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
