"""A chart's definition to the bytes of a picture.

vl-convert holds Python's lock while it draws, so a report's figures are shared out among processes,
each running this file. It therefore imports nothing of the project's.
"""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import vl_convert

Spec = dict[str, Any]

_MOST_PROCESSES = 4


def pictures(spec: Spec) -> dict[str, bytes]:
    """By format."""
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    png, pdf = vl_convert.svg_to_png(svg, scale=2), vl_convert.svg_to_pdf(svg)
    return {"png": png, "svg": svg.encode(), "pdf": pdf}


def all_pictures(specs: dict[str, Spec]) -> dict[str, dict[str, bytes]]:
    """By name, then by format."""

    def draw_apart(names: list[str]) -> dict[str, dict[str, bytes]]:
        request = pickle.dumps({name: specs[name] for name in names})
        command = [sys.executable, "-P", __file__]
        return pickle.loads(subprocess.check_output(command, input=request))

    count = min(_MOST_PROCESSES, os.process_cpu_count() or 1, len(specs))
    with ThreadPoolExecutor(_MOST_PROCESSES) as pool:
        shares = pool.map(draw_apart, [list(specs)[start::count] for start in range(count)])
        return {name: drawn for share in shares for name, drawn in share.items()}


if __name__ == "__main__":
    asked = pickle.load(sys.stdin.buffer)
    pickle.dump({name: pictures(spec) for name, spec in asked.items()}, sys.stdout.buffer)
