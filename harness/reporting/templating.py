"""The templates, and the escaping that keeps users' text as text in each language."""

import base64
import re
from functools import cache
from typing import Any

import jinja2

_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's end these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    **{letter: f"U+{ord(letter):04X}" for letter in "«»ÐðÞþ"},  # not in TeX's default fonts
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "×": r"$\times$",
    "→": r"$\to$",
}


def _latex(text: str, breakable: bool = False) -> str:
    """Escapes text. `breakable` lets a line end within a long name, after a comma or a `_`."""
    # What pdfLaTeX has no glyph for would stop it, so such a letter is shown by its number.
    letters = (
        _LATEX.get(c) or (c if " " <= c <= "ÿ" and c.isprintable() else f"U+{ord(c):04X}")
        for c in " ".join(text.split())
    )
    escaped = re.sub(r"(?<!\w)-(?=\d)", "$-$", "".join(letters))
    return re.sub(r"(,|\\_)(?=[A-Za-z])", r"\1\\allowbreak{}", escaped) if breakable else escaped


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def _data_uri(content: str | bytes, media_type: str) -> str:
    raw = content.encode() if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(raw).decode()}"


@cache
def _environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.reporting"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"latex": _latex, "markdown": _markdown, "data_uri": _data_uri}
    return templates


def fill(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)
