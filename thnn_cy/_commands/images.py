"""Image files as (planes, height, width) arrays with values from 0 to 1."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._atomic import replacing

try:
    from PIL import Image, ImageOps, UnidentifiedImageError
except ImportError:
    raise ValueError("images need Pillow: pip install 'thnn_cy[images]'") from None


def read(path: Path, grey: bool, size: tuple[int, ...] | None) -> NDArray[Any]:
    """The image as a viewer shows it: upright, and on white where it is transparent."""
    try:
        with Image.open(path) as opened:
            if (opened.format, opened.mode) == ("TIFF", "I"):
                raise ValueError("its signed or 32-bit pixels have no set white; use a .npy file")
            image = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError:
        raise ValueError("neither an image nor a .npy file") from None
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(str(error)) from None
    if image.mode == "F":
        planes, white = [image], 1
    elif image.mode.startswith("I"):  # 16-bit grey, which converting to 8 bits would clip.
        planes, white = [Image.fromarray(np.asarray(image, np.float32))], 65535
    else:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        planes = [plane.convert("F") for plane in flat.convert("L" if grey else "RGB").split()]
        white = 255
    if size:
        planes = [plane.resize((size[-1], size[0]), Image.Resampling.BILINEAR) for plane in planes]
    if len(planes) == 1 and not grey:
        planes *= 3
    return np.stack([np.asarray(plane, np.float64) for plane in planes]) / white


def write(planes: NDArray[Any], path: Path) -> None:
    pixels = np.rint(np.nan_to_num(planes).clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    with replacing(path) as file:
        image.save(file, "PNG")
