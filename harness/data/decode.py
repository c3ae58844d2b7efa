"""The one decoder: an image file's bytes to upright 8-bit RGB."""

import io
import math
import struct
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

MOST_PIXELS = 120_000_000

# Pillow also opens formats that start other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `decode` has a limit


class Unreadable(Exception):
    """The reason, for the caller to put beside the image's name."""


def decode(content: bytes, shrink: float = 1.0) -> Image.Image:
    """Decodes an image. A JPEG may come out up to `shrink` times smaller, which is faster."""
    too_large = Unreadable(f"more than the limit of {MOST_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise too_large
        if shrink >= 2:
            image.draft(None, (math.ceil(image.width / shrink), math.ceil(image.height / shrink)))
        image.load()
        return upright_rgb(image)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise Unreadable(f"not an image in a known format ({', '.join(_FORMATS)})") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
        raise Unreadable(str(error)) from error


def upright_rgb(image: Image.Image) -> Image.Image:
    """Converts an open image to 8-bit RGB, turned as its EXIF says."""
    # Pillow's exif_transpose also writes the EXIF back, which fails on some cameras' tags.
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return _as_rgb(image) if turn is None else _as_rgb(image).transpose(turn)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        # Pillow's own conversion clips at 255, which turns nearly every pixel white.
        levels = np.asarray(image).astype(np.uint32)
        levels[levels == image.info.get("transparency", -1)] = 65535
        image = Image.fromarray(((levels + 128) // 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise Unreadable("its signed or 32-bit values have no fixed range; save it as 8 or 16 bits")
    if image.has_transparency_data:
        # The colour of a transparent pixel is arbitrary, so show it on white as viewers do.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
