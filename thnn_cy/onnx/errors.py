"""Why a model cannot be loaded."""


class FormatError(ValueError):
    """The file is not a model that can be loaded."""


class UnsupportedError(FormatError):
    """The model needs operators, attributes or element types that thnn_cy lacks."""
