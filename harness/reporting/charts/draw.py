"""A chart's definition to the bytes of a picture, as wide as a paper's column or as both.

vl-convert holds Python's lock while it draws, so a report's figures are shared out among processes,
each running this file. It therefore imports nothing of the project's.
"""

import html
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import vl_convert

Spec = dict[str, Any]

_PPI = 300
_MOST_PROCESSES = 4
# In a browser that has no font of Arial's widths, the one that it takes is scaled to them.
_STYLE = "font-size-adjust: ch-width 0.556"


def pictures(spec: Spec, formats: Sequence[str] = ("svg", "png", "pdf")) -> dict[str, bytes]:
    """Draws a chart in each format. The SVG holds the chart's description, which is its caption."""
    drawn = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    opening = re.match(r'<svg [^>]*viewBox="0 0 ([\d.]+) ([\d.]+)"[^>]*>(<rect [^>]*>)?', drawn)
    assert opening is not None
    width, height = max(spec["usermeta"]["width"], float(opening[1])), float(opening[2])

    def svg(unit: str = "") -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="marks" width="{width:g}{unit}"'
            f' height="{height:g}{unit}" viewBox="0 0 {width:g} {height:g}" style="{_STYLE}">'
            f"<desc>{html.escape(' '.join(spec['description'].split()), quote=False)}</desc>"
            f'<rect width="100%" height="100%" fill="white"/>{drawn[opening.end() :]}'
        )

    makers = {
        "svg": lambda: svg("pt").encode(),
        "png": lambda: vl_convert.svg_to_png(svg(), ppi=_PPI),
        "pdf": lambda: _for_pdftex(vl_convert.svg_to_pdf(svg())),
    }
    return {name: makers[name]() for name in formats}


def _for_pdftex(pdf: bytes) -> bytes:
    """Declares version 1.5, above which pdfTeX warns. A chart uses nothing newer."""
    return pdf.replace(b"%PDF-1.7", b"%PDF-1.5", 1)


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
