"""Builds the Triton kernels for Hopper, with or without a GPU, and prints what each needs."""

import re
import subprocess
import tempfile
from pathlib import Path

import triton
import typer
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from harness.accelerate.cuda import kernels
from harness.accelerate.cuda.depthwise import BLOCK, strip

POINTERS = dict.fromkeys(("x", "out", "grad"), "*bf16") | dict.fromkeys(
    ("taps", "bias", "sums"), "*fp32"
)


def resources(kernel: triton.JITFunction, constants: dict[str, int]) -> list[str]:
    """Registers and spilled bytes for each thread, with channels a multiple of 16."""
    names = kernel.arg_names
    types = {n: "constexpr" if n in constants else POINTERS.get(n, "i32") for n in names}
    aligned = [n for n in names if n in POINTERS or n == "channels"]
    hints = {(names.index(n),): [["tt.divisibility", 16]] for n in aligned}
    built = triton.compile(ASTSource(kernel, types, constants, hints), GPUTarget("cuda", 90, 32))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(built.asm["cubin"])
        dump = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", "kernel.cubin"]
        usage = subprocess.check_output(dump, cwd=folder, text=True)
    return list(re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])


def main(size: int = 7, width: int = 56) -> None:
    """Print a Markdown table for a kernel of SIZE on maps of WIDTH."""
    print("| Kernel | Stride | Spread | Registers | Spilled bytes |\n|---|--:|--:|--:|--:|")
    for name, stride, spread in (
        ("convolve", 1, 1),
        ("convolve", 2, 1),
        ("convolve", 1, 2),
        ("correlate", 1, 1),
        ("correlate", 2, 1),
    ):
        constants = {"SIZE": size, "STRIDE": stride, "STRIP": strip(width, spread), **BLOCK}
        constants |= {"SPREAD": spread} if name == "convolve" else {}
        if width == 1:  # Triton makes a constant of an argument that is 1
            constants |= dict.fromkeys(("x_height", "x_width", "height", "width"), 1)
        cells = [name, str(stride), str(spread), *resources(getattr(kernels, name), constants)]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    typer.run(main)
