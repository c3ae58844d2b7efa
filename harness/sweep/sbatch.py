"""What is asked of Slurm, and what its queue says."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec

from ablations.errors import HarnessError

type Options = dict[str, str | bool]

_GPU_OPTIONS = {"gres", "gpus", "gpus_per_node", "gpus_per_task", "gpus_per_socket"}
# Every other state, such as SUSPENDED or CONFIGURING, may still lead to a result.
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


def parse(options: Sequence[str]) -> Options:
    """Checks that a submission can be made, and reads sbatch's long options."""
    if shutil.which("sbatch") is None:
        raise HarnessError("--slurm needs Slurm's sbatch, which is not on the PATH.")
    if find_spec("submitit") is None:
        raise HarnessError("--slurm needs submitit. Run `pip install submitit`.")
    given: Options = {}
    for option in options:
        match = re.fullmatch(r"-*([a-z][\w-]+)(?:=(.+))?", option)
        if not match or not option.isprintable():
            raise HarnessError(
                f"--sbatch {option}: expected a long option, such as partition=gpu or exclusive."
            )
        given[match[1].replace("-", "_")] = match[2] or True
    return given


def choose_device(device: str, given: Options) -> str:
    """Returns cpu or cuda. `auto` is cuda if GPUs are asked for, or if the partition has some."""
    if device in ("cpu", "cuda"):
        return device
    if device != "auto":
        raise HarnessError("With --slurm, --device is auto, cpu or cuda: Slurm picks the GPU.")
    wanted = str(given.get("partition", "*")).split(",")
    listed = (line.split() for line in (_ask("sinfo", "--format=%P %G") or "").splitlines())
    has_gpus = any(
        "gpu" in resources and {name.rstrip("*"), name[-1]} & {*wanted}  # * marks the default
        for name, resources in listed
    )
    return "cuda" if has_gpus or _asks_for_gpus(given) else "cpu"


def with_defaults(given: Options, device: str) -> Options:
    """Adds what a run needs, unless an option that excludes it is given."""
    defaults: Options = {"time": "24:00:00", "job_name": "harness"}  # submitit's is five minutes
    if device == "cuda" and "cpus_per_gpu" not in given:
        defaults["cpus_per_task"] = "8"
    if device == "cuda" and not _asks_for_gpus(given):
        defaults["gpus_per_node"] = "1"
    return defaults | given


def live_jobs() -> set[str] | None:
    """Returns the ids of the user's jobs that have not ended, or None if Slurm does not answer."""
    queue = _ask("squeue", "--me", "--all", "--array", "--states=all", "--format=%i %T")
    if queue is None:
        return None
    return {job for job, state in map(str.split, queue.splitlines()) if state not in _ENDED}


def _asks_for_gpus(given: Options) -> bool:
    return any(name != "gres" or "gpu" in str(given[name]) for name in given.keys() & _GPU_OPTIONS)


def _ask(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            [*command, "--noheader"], stderr=subprocess.DEVNULL, text=True
        )
    except OSError, subprocess.CalledProcessError:
        return None
