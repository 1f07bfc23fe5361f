"""Names the files that are mistaken for Torch7's."""

import re

SIGNATURES = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to get the real file",
    rb"PK\x03\x04.*(data\.pkl|/version|/code/|\.format_version|/byteorder)": "it is a PyTorch file",
    rb"\x80[\x02-\x05]": "it is a PyTorch file or another Python pickle",
    rb"PK\x03\x04": "it is a zip archive, as .npz and PyTorch files are",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "it is compressed or packed; unpack it",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": "it is an ONNX model",
    rb"\x93NUMPY": "it is a NumPy array",
    rb"\x89HDF": "it is an HDF5 file",
    rb"\x89PNG|\xff\xd8\xff": "it is an image",
    rb'.{4}\0{4}\{"': "it is a safetensors file",
    rb"\s*<(?i:!doctype|html|\?xml)": "it is a web page; the download may have failed",
    rb"\0\0\0[\x01-\x08]": "it was written on a big-endian machine, which is not supported",
}


def describe(start: bytes) -> str:
    """Why a file that opens with these bytes is not Torch7's."""
    for signature, description in SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return description
    return f"it starts with {start[:12]!r}"
