"""The width of text, and its breaking into lines. Units are points."""

import re

# Arial's and Liberation Sans's widths in ems. Any other letter of ASCII takes 0.556.
_EMS = {
    letter: ems
    for ems, letters in {
        0.222: "'ijl",
        0.278: " !,./:;I[\\]ft|",
        0.334: "()-`r{}",
        0.5: '"*^Jcksvxyz',
        0.611: "+<=>~FTZ×±†‡",
        0.667: "&ABEKPSVXY",
        0.722: "CDHNRUw",
        0.778: "GOQ",
        0.889: "Mm%",
        1.015: "W@",
    }.items()
    for letter in letters
}


def text_width(text: str, font_size: float) -> float:
    return font_size * sum(_EMS.get(letter, 0.556 if letter.isascii() else 1.0) for letter in text)


def wrapped(text: str, width: float, font_size: float) -> list[str]:
    """Breaks text after spaces and punctuation, or within a word that alone is too wide."""
    lines = [""]
    for word in re.split(r"(?<=[ ,/-])|(?<=:)(?!\d)|(?=\[)", re.sub(r"\s", " ", text)):
        for piece in _pieces(word, width, font_size):
            if lines[-1] and text_width((lines[-1] + piece).rstrip(), font_size) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _pieces(word: str, width: float, font_size: float) -> list[str]:
    """Splits a word that is too wide after each `=`, `_` and `.`, and failing that anywhere."""

    def fits(text: str) -> bool:
        return text_width(text.rstrip(), font_size) <= width

    parts = [word] if fits(word) else re.split(r"(?<=[=_.])", word)
    return [piece for part in parts for piece in ([part] if fits(part) else part)]
