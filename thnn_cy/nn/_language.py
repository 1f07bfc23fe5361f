"""torch-rnn's model of text."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..graph.operators.row_numbers import RowNumbers
from ._connected import Linear
from ._containers import Sequential
from ._dropout import Dropout
from ._normalization import BatchNormalization
from ._random import generator
from ._recurrent import LSTM, Recurrent, TemporalAdapter, VanillaRNN
from ._sparse import LookupTable
from ._values import Array

CELLS: dict[str, type[Recurrent]] = {"lstm": LSTM, "rnn": VanillaRNN}


class LanguageModel(Sequential, fields="idx_to_token"):
    """The scores (N, T, V) of the token that follows each of (N, T) indices into `idx_to_token`.

    Its recurrent layers remember their states, so each pass continues the text of the previous one
    until `resetStates()`.
    """

    def __init__(
        self,
        *,
        idx_to_token: Sequence[str],
        model_type: Literal["lstm", "rnn"] = "lstm",
        wordvec_size: int = 64,
        rnn_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0,
        batchnorm: bool = False,
    ) -> None:
        if model_type not in CELLS:
            raise ValueError(f"model_type is {model_type!r}, expected 'lstm' or 'rnn'")
        self.idx_to_token = tokens = list(idx_to_token)
        if isinstance(idx_to_token, Mapping) or not all(isinstance(each, str) for each in tokens):
            raise TypeError("idx_to_token should be a list of strings, in the order of the indices")
        super().__init__(LookupTable(self.vocab_size, width := wordvec_size))
        for _ in range(num_layers):
            rnn, width = CELLS[model_type](width, rnn_size), rnn_size
            rnn.remember_states = True
            self.add(rnn)
            if batchnorm:
                self.add(TemporalAdapter(BatchNormalization(width)))
            if dropout:
                self.add(Dropout(dropout))
        self.add(TemporalAdapter(Linear(width, self.vocab_size)))

    @property
    def vocab_size(self) -> int:
        return len(self.idx_to_token)

    @property
    def token_to_idx(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.idx_to_token)}

    def resetStates(self) -> Self:
        """Makes the next pass start a new text."""
        for layer in self.listModules()[1:]:
            if hasattr(layer, "resetStates"):
                layer.resetStates()
        return self

    def encode_string(self, text: str) -> Array:
        """The index of each character, or of each of its UTF-8 bytes if those are the tokens."""
        indices = self.token_to_idx

        def encode(character: str) -> Iterator[int]:
            octets = character.encode(errors="surrogateescape").decode("ascii", "surrogateescape")
            for token in [character] if character in indices else octets:
                if token not in indices:
                    raise ValueError(f"{character!r} is not in the model's vocabulary")
                yield indices[token]

        return np.array([index for character in text for index in encode(character)], np.int64)

    def decode_string(self, encoded: ArrayLike) -> str:
        """The text of a row of indices. Bytes that make no UTF-8 character become U+FFFD."""
        if (indices := np.asarray(encoded)).ndim != 1:
            raise ValueError(f"the indices have shape {indices.shape}, expected 1 axis")
        text = "".join(self.idx_to_token[i] for i in RowNumbers(self.vocab_size).evaluate(indices))
        return text.encode(errors="surrogateescape").decode(errors="replace")

    def sample(
        self,
        *,
        length: int = 100,
        start_text: str = "",
        temperature: float = 1,
        sample: bool = True,
    ) -> str:
        """A text of `length` tokens that opens with `start_text`, or else with any one token.

        A `temperature` below 1 favours the likelier tokens, and `sample=False` always takes the
        likeliest. It runs in evaluate mode from zero states, and leaves the model as it was.
        """
        tokens = self.encode_string(start_text).tolist()
        if length < len(tokens):
            raise ValueError(f"length is {length}, but start_text has {len(tokens)} tokens")
        if not 0 < temperature < math.inf:
            raise ValueError(f"temperature is {temperature}, expected a finite number above 0")
        writer = copy.deepcopy(self, {id(array): array for _, _, array in self._arrays()})
        for layer in writer.evaluate().resetStates().listModules():
            if isinstance(layer, Recurrent):
                layer.remember_states = True
        unread, scores = tokens.copy(), np.zeros(self.vocab_size)
        while len(tokens) < length:
            if unread:
                scores = writer.updateOutput(np.array([unread]))[0, -1]
            if np.isnan(scores).any():
                raise ValueError("the scores hold NaN, as they do once training has diverged")
            if sample:  # The greatest score after Gumbel noise is a draw from their softmax.
                scores = scores + temperature * generator.gumbel(size=len(scores))
            tokens += (unread := [int(scores.argmax())])
        return self.decode_string(tokens)

    def _settings(self) -> list[str]:
        return [f"{self.vocab_size} tokens"]
