"""Tokens, which say that two constants are equal without comparing their elements.

They let a network's programs share a weight that each of them computes, and its packed form.
"""

import hashlib
import itertools
import pickle
import weakref
from collections.abc import Hashable

import numpy as np

from .packable import Elements, packable
from .views import Array

LARGEST_SPELT = 1024  # The token of a constant with no more elements than this holds them all.
SERIAL_NUMBERS = itertools.count()
COMPUTED: weakref.WeakValueDictionary[bytes, Elements] = weakref.WeakValueDictionary()


def content(array: Array) -> Hashable:
    return array.shape, array.dtype.str, array.tobytes()


def token_of(elements: Elements) -> Hashable:
    """A large array equals only itself."""
    if elements.size <= LARGEST_SPELT:
        return content(np.asarray(elements))
    return b"#%d" % next(SERIAL_NUMBERS)


def token_for(recipe: object) -> bytes:
    return hashlib.blake2b(pickle.dumps(recipe)).digest()


def interned(array: Array, recipe: object) -> tuple[Elements, Hashable]:
    """The array, or one in use that has the same recipe, and the token of both."""
    if array.size <= LARGEST_SPELT:
        return array, content(array)
    token = token_for(recipe)
    return COMPUTED.setdefault(token, packable(array)), token
