"""The decoder on files as cameras, scanners and editors write them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness.data.decode import Unreadable, decode
from tests.conftest import SHARED, needs_shared

FORMATS = SHARED / "formats"
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def pixels(content):
    return np.asarray(decode(content)).astype(int)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_rescaled_and_not_clipped(kind):
    assert (
        pixels(saved(Image.fromarray(RAMP.astype(np.uint16) * 257), kind))[..., 0] == RAMP
    ).all()


@pytest.mark.parametrize("kind", ["TIFF", "WEBP", "BMP", "GIF"])
def test_other_formats_are_read(kind):
    assert (pixels(saved(Image.fromarray(RAMP), kind, lossless=True))[..., 1] == RAMP).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(kind):
    upright = np.zeros((32, 16), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.fromarray(np.rot90(upright)), kind, exif=exif, quality=100)
    assert np.abs(pixels(content)[..., 0] - upright).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotation_is_applied_beside_an_exif_tag_of_the_wrong_type(orientation):
    def photo(*tags):
        fields = b"".join(struct.pack("<HHII", *tag) for tag in tags)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + fields + bytes(4)
        return saved(Image.fromarray(RAMP[:9]), "JPEG", exif=exif)

    turned, resolution_as_text = (0x0112, 3, 1, orientation), (0x011A, 2, 2, ord("9"))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(photo(turned))))
    np.testing.assert_equal(pixels(photo(turned, resolution_as_text))[..., 0], np.asarray(expected))


def test_cmyk_keeps_its_colours():
    orange = Image.new("RGB", (16, 16), (255, 128, 0)).convert("CMYK")
    assert np.abs(pixels(saved(orange, "JPEG")) - (255, 128, 0)).max() < 4


def test_what_is_transparent_is_white():
    assert (pixels(saved(Image.new("RGBA", (4, 4), (9, 200, 9, 0)), "PNG")) == 255).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_give_their_reason():
    photo = saved(
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)), "JPEG"
    )
    header = b"IHDR" + (12_000).to_bytes(4) * 2 + bytes([8, 0, 0, 0, 0])
    small = saved(Image.fromarray(RAMP), "PNG")
    huge = small[:12] + header + zlib.crc32(header).to_bytes(4) + small[33:]
    floats = saved(Image.fromarray(RAMP.astype(np.float32)), "TIFF")
    reasons = {
        photo[:1000]: "truncated",
        b"": "not an image",
        huge: "limit of",
        floats: "no fixed range",
    }
    for content, reason in reasons.items():
        with pytest.raises(Unreadable, match=reason):
            decode(content)


@needs_shared
def test_every_sample_decodes_to_rgb():
    files = [p for p in FORMATS.rglob("*.*") if p.suffix != ".README"]
    assert len(files) > 50
    assert {decode(path.read_bytes()).mode for path in files} == {"RGB"}


@needs_shared
def test_samples_of_one_picture_agree():
    def distance(one, other):
        a, b = (pixels((FORMATS / name).read_bytes()) for name in (one, other))
        return np.abs(a - b).mean()

    for number in range(9):
        assert (
            distance(f"exif-orientation/Landscape_{number}.jpg", "exif-orientation/Landscape_1.jpg")
            < 5
        )
    for name in (
        ".bmp",
        ".gif",
        ".jpg",
        ".ppm",
        ".tif",
        ".webp",
        "_jpg.tif",
        "_lzw.tif",
        "_rle8.bmp",
    ):
        assert distance(f"pillow/hopper{name}", "pillow/hopper.png") < 10
    assert distance("pillow/pil_sample_cmyk.jpg", "pillow/pil_sample_rgb.jpg") < 10
    assert distance("pillow/tiff_16bit_RGB.tiff", "pillow/tiff_16bit_RGB_target.png") < 1
    for path in (FORMATS / "pngsuite" / "png").glob("basi*.png"):
        assert distance(path, path.with_name(path.name.replace("basi", "basn"))) == 0
