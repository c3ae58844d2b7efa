"""What the names of files, folders and arrays say about them."""

import re
import unicodedata

UNSPLIT = "all"

# HEIC and the rest cannot be decoded. They are here so that they are refused, not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jxl", ".jp2"),
)
JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_GENERIC = {
    *("images", "image", "imgs", "img", "photos", "pictures", "frames", "files"),
    *("data", "dataset", "set", "split", "jpg", "jpeg", "png"),
}
_SPLIT_WORD = re.compile(f"({'|'.join(_SPLITS)})({'|'.join(_GENERIC)}|labels)?")
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "__pycache__")


def words(name: str) -> list[str]:
    """Returns the words of `x_train2`, `Training set` or `JPEGImages`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def splits_named(name: str) -> list[str]:
    """Returns the split that each such word of a name stands for."""
    return [_SPLITS[found[1]] for word in words(name) if (found := _SPLIT_WORD.fullmatch(word))]


def split_named(name: str) -> str:
    """Returns the last split that a name mentions, or `UNSPLIT`."""
    return [UNSPLIT, *splits_named(name)][-1]


def own_words(name: str) -> tuple[str, ...]:
    """Returns the words that are neither a split's nor generic: none for `TrainData`."""
    return tuple(w for w in words(name) if w not in _GENERIC and not _SPLIT_WORD.fullmatch(w))


def is_generic(name: str) -> bool:
    """Whether a folder's name says only that it holds images, and so is no class or group."""
    return set() < set(words(name)) <= _GENERIC and not any(map(str.isdigit, name))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_litter(name: str) -> bool:
    """Whether a file is hidden, or left behind by an archiver or a file browser."""
    return name.startswith(".") or name.lower() in _LITTER


def composed(text: str) -> str:
    """Returns text with each accent as one character. macOS stores it as two."""
    return unicodedata.normalize("NFC", text)


def plain_number(label: str) -> str:
    """Returns "1" for "1.0", as a column of floats has it, and other text as it is."""
    return found[1] if (found := re.fullmatch(r"(-?\d+)[.,]0+", label)) else label
