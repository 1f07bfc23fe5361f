"""Image files as (planes, height, width) arrays with values from 0 to 1."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

try:
    from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
    from PIL.TiffImagePlugin import TiffImageFile
except ImportError:
    raise ValueError("images need Pillow: pip install 'thnn_cy[images]'") from None


# TIFF's tags, whose meaning Pillow does not apply to every depth.
BITS, PHOTOMETRIC, PLANAR, SAMPLE_FORMAT = 258, 262, 284, 339
WHITE_IS_ZERO, SEPARATE_PLANES, SIGNED = 0, 2, 2
# This tag's flags mark a page as a smaller copy of another, or as its mask.
SUBFILE_TYPE, REDUCED_OR_MASK = 254, 0b101


def check_single(image: Image.Image) -> None:
    """Refuses a file whose first picture is not all that it shows. This moves to another frame."""
    if isinstance(image, TiffImageFile):
        pages = (image.tag_v2.get(SUBFILE_TYPE, 0) for _ in ImageSequence.Iterator(image))
        if next(pages) & REDUCED_OR_MASK:
            raise ValueError("it starts with a thumbnail, as raw files do; export the full picture")
        try:
            has_more = any(not flags & REDUCED_OR_MASK for flags in pages)
        except (OSError, SyntaxError, TypeError, ValueError):  # A CR2 file has unreadable pages.
            has_more = True
    else:
        # A JPEG's further frames are previews and gain maps, and a PSD's are its layers.
        has_more = image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False)
    if has_more:
        raise ValueError(
            "it holds several pictures, as a stack, an animation or a raw file does; export one"
        )


def deep_range(image: Image.Image) -> tuple[int, int]:
    """Black and white, for grey of more than 8 bits. Refuses a TIFF that would be misread."""
    if not isinstance(image, TiffImageFile):
        return 0, 65535
    tags = image.tag_v2
    bits = max(tags.get(BITS, [1]))
    if image.mode == "I" or SIGNED in tags.get(SAMPLE_FORMAT, ()):
        raise ValueError("its signed or 32-bit pixels have no set white; use a .npy file")
    if bits > 8 and tags.get(PLANAR) == SEPARATE_PLANES and image.info["compression"] == "raw":
        raise ValueError("Pillow misreads its separate 16-bit planes; save it interleaved")
    return (2**bits - 1, 0) if tags.get(PHOTOMETRIC) == WHITE_IS_ZERO else (0, 2**bits - 1)


def read(path: Path, grey: bool, size: tuple[int, ...] | None) -> NDArray[Any]:
    """The image as a viewer shows it: upright, and on white where it is transparent."""
    try:
        with Image.open(path) as image:
            check_single(image)
        # Given a path, Pillow would map a plain TIFF, and scramble one that is turned.
        with open(path, "rb") as file, Image.open(file) as image:
            black, white = deep_range(image)
            image.load()
            # As in a viewer, a corrupt EXIF block is no reason to refuse the pixels.
            with suppress(SyntaxError, TypeError, struct.error):
                ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        raise ValueError("neither an image that Pillow reads nor a .npy file") from None
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(str(error)) from None
    planes: list[Image.Image]
    if image.mode == "F":
        planes, black, white = [image], 0, 1
    elif image.mode.startswith("I"):  # Converting it to 8 bits would clip it.
        levels = np.array(image, np.float32)
        levels[levels == image.info.get("transparency", -1)] = white
        planes = [Image.fromarray(levels)]
    else:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        planes = [plane.convert("F") for plane in flat.convert("L" if grey else "RGB").split()]
        black, white = 0, 255
    if size:
        planes = [plane.resize((size[-1], size[0]), Image.Resampling.BILINEAR) for plane in planes]
    if len(planes) == 1 and not grey:
        planes *= 3
    return (np.stack([np.asarray(plane, np.float64) for plane in planes]) - black) / (white - black)


def as_png(planes: NDArray[Any]) -> bytes:
    if np.isnan(planes).any():
        raise ValueError("the output holds NaN, which a PNG cannot; write .npy")
    pixels = np.rint(planes.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
