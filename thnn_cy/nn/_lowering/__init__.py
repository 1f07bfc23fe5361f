"""Spells Torch7's layers in the graph's operators, once the shapes of their inputs are known.

`rules.py` has the source's operator for a layer and `routing.py` those for containers. The other
modules hold the rules, by the kind of layer. Importing this package registers them all, except
for those of `portable.py` and `rare.py`, which only an export uses.
"""

from . import arithmetic, images, norms, routing, shapes, tables

__all__ = ["arithmetic", "images", "norms", "routing", "shapes", "tables"]
