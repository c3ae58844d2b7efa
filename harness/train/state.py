"""All that a run has to remember to go on exactly as if it had never stopped.

There is no random state to keep: each micro-batch is seeded from its own number.
"""

import copy
import io
import logging
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ablations.specs.recipe import Recipe
from harness.core.files import cache_folder, write_atomically
from harness.core.machine import Precision, Speedup
from harness.store.results import Epoch
from harness.train.optimizer import make_optimizer
lazy from harness.accelerate.cuda.graph import Graphs

log = logging.getLogger(__name__)

_SHORTEST_INTERVAL_S = 2.0
_INTERVAL_PER_SAVE = 50  # saving takes at most about 2% of the time


class State:
    def __init__(
        self, model: nn.Module, recipe: Recipe, device: torch.device, precision: Precision = "fp32"
    ) -> None:
        self.model = model
        self.optimizer = make_optimizer(model, recipe, precision)
        self.ema = copy.deepcopy(model).requires_grad_(False) if recipe.ema_decay else None
        self._ema_decay = recipe.ema_decay
        self.step = 0
        self.epochs: list[Epoch] = []
        self.loss_sum = torch.zeros((), device=device)  # over this epoch's steps
        self.epoch_s = 0.0
        self.speedups: set[Speedup] = set()  # of all sittings, which may have differed in kernels
        self.shared = False  # whether other runs had the device too, in any sitting

    def take_step(
        self, learning_rate: float, loss: torch.Tensor, graphs: Graphs | None = None
    ) -> None:
        """Applies and clears the gradients, and updates the moving average."""
        groups = self.optimizer.param_groups
        rates = [learning_rate * group.get("lr_scale", 1.0) for group in groups]
        if graphs:
            graphs.step(self.optimizer, rates)
        else:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate
            self.optimizer.step()
            self.optimizer.zero_grad()
        if self.ema is not None:
            # Corrected as Adam's moments are, or a short run's average is mostly its random start.
            share = (1 - self._ema_decay) / (1 - self._ema_decay ** (self.step + 1))
            torch._foreach_lerp_(_floats(self.ema), _floats(self.model), share)
        self.loss_sum += loss
        self.step += 1

    def end_epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.loss_sum.zero_()
        self.epoch_s = 0.0

    def snapshot(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "ema": None if self.ema is None else self.ema.state_dict(),
            "step": self.step,
            "epochs": [epoch.model_dump() for epoch in self.epochs],
            "loss_sum": self.loss_sum,
            "epoch_s": self.epoch_s,
            "speedups": sorted(self.speedups),
            "shared": self.shared,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.model.load_state_dict(snapshot["model"])
        # The saved groups may be those of a CUDA graph.
        groups = {"param_groups": self.optimizer.state_dict()["param_groups"]}
        self.optimizer.load_state_dict(snapshot["optimizer"] | groups)
        if self.ema is not None:
            self.ema.load_state_dict(snapshot["ema"])
        self.step, self.epoch_s = snapshot["step"], snapshot["epoch_s"]
        self.epochs = [Epoch(**epoch) for epoch in snapshot["epochs"]]
        self.speedups = set(snapshot.get("speedups", ()))
        self.shared = snapshot.get("shared", False)
        self.loss_sum.copy_(snapshot["loss_sum"])


def _floats(model: nn.Module) -> list[torch.Tensor]:
    """Returns each floating-point tensor once, even if its module goes by several names."""
    tensors = dict.fromkeys(model.state_dict(keep_vars=True).values())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class Checkpoint:
    """Keeps a run's latest snapshot in the cache. It needs no signal, so it survives SIGKILL."""

    def __init__(
        self, key: str, on_save: Callable[[list[Epoch], bool], None] | None = None
    ) -> None:
        self.interval_s, self._on_save = _SHORTEST_INTERVAL_S, on_save
        self.path: Path = cache_folder("checkpoints") / f"{key}.pt"
        self._due = time.monotonic() + _SHORTEST_INTERVAL_S

    def read(self) -> dict[str, Any] | None:
        try:
            snapshot: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
        except FileNotFoundError:
            return None
        except pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError:
            log.warning("The checkpoint %s is damaged, so the run starts over.", self.path)
            return None
        return snapshot

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: State) -> None:
        started, content = time.monotonic(), io.BytesIO()
        torch.save(state.snapshot(), content)
        write_atomically(self.path, content.getbuffer())
        now = time.monotonic()
        self.interval_s = max(_SHORTEST_INTERVAL_S, _INTERVAL_PER_SAVE * (now - started))
        self._due = now + self.interval_s
        if self._on_save:
            self._on_save(state.epochs, state.shared)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
