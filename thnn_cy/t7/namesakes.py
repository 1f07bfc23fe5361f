"""Tells a built-in class from those that other projects have given the same name."""

from typing import NamedTuple

from .values import Record


class Origin(NamedTuple):
    project: str
    has: tuple[str, ...] = ()  # Fields that the project's class always writes.
    lacks: tuple[str, ...] = ()  # Fields that only its namesakes write.


ORIGINS = {
    "nn.LSTM": Origin("torch-rnn", has=("input_dim", "hidden_dim", "weight")),
    "nn.VanillaRNN": Origin("torch-rnn", has=("input_dim", "hidden_dim", "weight")),
    "nn.LanguageModel": Origin("torch-rnn", has=("net", "rnns", "idx_to_token")),
    "nn.TemporalAdapter": Origin("torch-rnn", has=("net", "view_in", "view_out")),
    "nn.NoiseFill": Origin("texture_nets", ("num_noise_channels",), ("buffer", "n_colors")),
    "nn.SpatialCircularPadding": Origin("texture_nets", ("pad_l",), ("active",)),
}


def is_namesake(record: Record) -> bool:
    _, has, lacks = ORIGINS.get(record.name, Origin(""))
    return not all(name in record for name in has) or any(name in record for name in lacks)
