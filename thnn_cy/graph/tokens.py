"""Tokens, which say that two constants are equal without comparing their elements.

They let a network's programs share a weight that each of them computes, and its packed form.
"""

import hashlib
import itertools
import pickle
import weakref
from collections.abc import Hashable

from .views import Array

LARGEST_SPELT = 1024  # The token of a constant with no more elements than this holds them all.
SERIAL_NUMBERS = itertools.count()
COMPUTED: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()


def content(array: Array) -> Hashable:
    return array.shape, array.dtype.str, array.tobytes()


def token_of(array: Array) -> Hashable:
    """A large array equals only itself."""
    return content(array) if array.size <= LARGEST_SPELT else b"#%d" % next(SERIAL_NUMBERS)


def interned(array: Array, recipe: object) -> tuple[Array, Hashable]:
    """The array, or one in use that has the same recipe, and the token of both."""
    if array.size <= LARGEST_SPELT:
        return array, content(array)
    token = hashlib.blake2b(pickle.dumps(recipe)).digest()
    return COMPUTED.setdefault(token, array), token
