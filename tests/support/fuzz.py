"""Calls every function in the signature table with seeded arguments, valid and spoiled.

A round draws one layer and calls each of its functions. A valid call is repeated on other threads,
instruction sets and algorithms, which must agree. A spoiled one gives a result or a clear error.
"""

import argparse
import faulthandler
import inspect
import itertools
import math
import random
import re
import signal
from collections import Counter, defaultdict

import numpy as np

import thnn_cy
from support.calls import ARRAYS, FUNCTIONS, REALS, RETURNED, WRITTEN, copied, run
from support.checks import guarded, memory_cap
from support.fuzz_layers import MOST_ELEMENTS, VAST, Draw, TooLargeError, draw_layer, untouched
from thnn_cy._core.isa import AVAILABLE, set_isa

SECONDS_PER_CALL = 20
HEADROOM = 128 << 20
SPOILED_PER_CALL = 5
ALGORITHMS = ("auto", "auto", "direct", "mm", "virtual_mm", "winograd")
INTEGERS = (-(2**63) + 1, -VAST, -2, -1, 0, 1, 2, 3, 17, 2**30, VAST - 1, VAST, 2**32, 2**63 - 1)
NUMBERS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 0.5, 1e-40, 3e38, -1e300, 2.0**31, 2.0**63)
# These take an input of any size whatever the other arguments, and would read all of a vast one.
READS_ANY_SIZE = re.compile("L1Cost|Adaptive|Fractional|linear_|NLL|Multi|Lookup|Sparse|Index")

OPERATORS = defaultdict(list)
for function_name in FUNCTIONS:
    OPERATORS[function_name.partition("_")[0]].append(function_name)


def of_kind(name, values, *kinds):
    """The arguments of some kinds, options included, that have a value."""
    declared = FUNCTIONS[name].parameters
    return [key for key, kind, _ in declared if kind in kinds and values.get(key) is not None]


def describe(name, values):
    shown = {
        key: f"{value.dtype}{value.shape}" if isinstance(value, np.ndarray) else value
        for key, value in values.items()
    }
    return f"{name}({', '.join(f'{key}={value}' for key, value in shown.items())})"


def is_small(array):
    return array.size <= 8 * MOST_ELEMENTS


def arguments_for(name, layer, draw):
    """Takes what the layer has. A gradient is random, and a switch is drawn once for the layer."""
    declared, values = inspect.signature(getattr(thnn_cy, name)).parameters, {}
    if "legacy" in name:
        layer = layer | layer["legacy"]
    for key, kind, optional in FUNCTIONS[name].parameters:
        primal = re.sub(r"^grad(.)", lambda initial: initial[1].lower(), key)
        if kind == "bool":
            layer.setdefault(key, draw.chance(0.5) or key == "with_indices")
        if kind in (*RETURNED, "ignored") or (optional and kind in REALS and draw.chance(0.1)):
            values[key] = None
        elif key in layer:
            values[key] = layer[key]
        elif primal in layer:
            values[key] = draw.reals(*layer[primal].shape)
        else:
            default = declared[key].default
            values[key] = default if isinstance(default, int | float | str) else None
    return values


def spoil_shape(name, values, draw):
    key = draw.pick(*of_kind(name, values, *ARRAYS))
    array = values[key]
    shape = list(array.shape) or [1]
    axis = draw.random.randrange(len(shape))
    lengths = [[], [0], [1], [shape[axis] + 1], [max(shape[axis] - 1, 0)], [shape[axis], 1]]
    shape[axis : axis + 1] = draw.pick(*lengths, [VAST])
    if math.prod(shape) >= VAST and (READS_ANY_SIZE.search(name) or values.get("inplace")):
        return
    if math.prod(max(length, 1) for length in shape) > MOST_ELEMENTS:
        values[key] = untouched(shape, array.dtype)
    else:
        values[key] = np.resize(array, shape) if is_small(array) else np.ones(shape, array.dtype)


def spoil_scalars(name, values, draw):
    choices = {"int": INTEGERS, "real": NUMBERS, "bool": (False, True), "str": ("", "F", "grid")}
    scalars = [(key, kind) for key, kind, _ in FUNCTIONS[name].parameters if kind in choices]
    if scalars:
        key, kind = draw.pick(*scalars)
        value = draw.pick(*choices[kind])
        for other, other_kind in scalars:  # Extremes that cancel get further than one alone.
            same_axis = other_kind == kind and other[-1] == key[-1]
            if other == key or (same_axis and draw.chance(0.4)):
                values[other] = value
        for output in of_kind(name, values, *RETURNED) if draw.chance(0.7) else ():
            values[output] = None


def spoil_contents(name, values, draw):
    """Bad indices, and NaN or outliers, which are indices too in a table or a sparse batch."""
    key = draw.pick(*of_kind(name, values, *ARRAYS))
    if values[key].size and is_small(values[key]):
        array = values[key] = np.array(values[key])
        sizes = [size for other in of_kind(name, values, *ARRAYS) for size in values[other].shape]
        for _ in range(draw.pick(1, 1, 20)):
            value = draw.pick(*(NUMBERS if array.dtype.kind == "f" else INTEGERS), *sizes)
            array.flat[draw.random.randrange(array.size)] = np.array(value).astype(array.dtype)


def spoil_memory(name, values, draw):
    """Makes a written array overlap another one, exactly or in part."""
    keys = [key for key in of_kind(name, values, *ARRAYS) if is_small(values[key])]
    written = [key for key in of_kind(name, values, *WRITTEN) if key in keys]
    if written:
        pair = (draw.pick(*written), draw.pick(*keys))
        memory = np.zeros(max(values[key].nbytes for key in pair) + 8, np.uint8)
        for key in pair:
            view = np.ndarray(values[key].shape, values[key].dtype, memory, draw.pick(0, 0, 8))
            view[...] = values[key]
            values[key] = view


def spoil_layout(name, values, draw):
    key = draw.pick(*of_kind(name, values, *ARRAYS))
    array = values[key]
    if is_small(array) and array.ndim:
        swapped = array.astype(array.dtype.newbyteorder())
        values[key] = draw.pick(np.asfortranarray(array), array[::-1].copy()[::-1], swapped)


SPOILERS = (*[spoil_shape, spoil_scalars, spoil_contents] * 2, spoil_memory, spoil_layout)


class Fuzzer:
    def __init__(self, verbose=False):
        self.verbose, self.last = verbose, ("", {})
        self.outcomes, self.valid = Counter(), Counter()

    def call(self, name, values, isa, threads, algorithm):
        """What the call wrote, or None if it refused. A hang ends the process."""
        set_isa(isa)
        thnn_cy.set_num_threads(threads)
        self.last = (name, values, isa, threads, algorithm)
        if self.verbose:
            print(describe(name, values), isa, threads, algorithm, flush=True)
        if "generator" in values:
            values = values | {"generator": np.random.default_rng(0)}
        arrays = [key for key in of_kind(name, values, *ARRAYS) if is_small(values[key])]
        before = {key: values[key].tobytes() for key in arrays}
        signal.alarm(SECONDS_PER_CALL)
        try:
            with thnn_cy.use_convolution(algorithm), memory_cap(HEADROOM):
                written = run(name, values)
        except (TypeError, ValueError, IndexError, MemoryError) as error:
            if not str(error).startswith(f"{name}: "):
                raise
            written, outcome = None, type(error).__name__
        else:
            outcome = "result"
        finally:
            signal.alarm(0)
        self.outcomes[outcome] += 1
        targets = [array for array in (written or {}).values() if array is not None]
        for key in arrays if not (written and values.get("inplace")) else ():
            if not any(np.may_share_memory(values[key], target) for target in targets):
                assert values[key].tobytes() == before[key], f"{key} was changed ({outcome})"
        return written

    def call_valid(self, name, values, draw):
        """Calls twice more with the outputs given, and every array ending at a guard page."""
        setting = (draw.pick(*AVAILABLE), 1, draw.pick(*ALGORITHMS))
        written = self.call(name, copied(values), *setting)
        if written is None:
            return {}
        written = {key: array for key, array in written.items() if array is not None}
        if not all(map(is_small, written.values())):
            raise TooLargeError
        self.valid[name] += 1
        for key in set(written) - set(of_kind(name, values, "inout")):
            values[key] = np.full_like(written[key], -77)

        def again(*setting):
            fresh = {key: guarded(values[key]) for key in of_kind(name, values, *ARRAYS)}
            result = self.call(name, values | fresh, *setting)
            assert result is not None, "a valid call was refused"
            return result

        threaded = again(setting[0], draw.pick(2, 3), setting[2])
        other = again(draw.pick(*AVAILABLE), 1, draw.pick(*ALGORITHMS))
        for key, want in written.items():
            assert threaded[key].tobytes() == want.tobytes(), f"threads change {key}"
            # Loose, as a sum may cancel. What this finds is a term that is lost or counted twice.
            largest = np.abs(want[np.isfinite(want)]).max(initial=1)
            tolerance = largest * (2e-3 if want.dtype == np.float32 else 1e-10)
            close = np.isclose(other[key], want, rtol=0, atol=tolerance, equal_nan=True)
            assert close.all(), f"{key} differs from that of {setting}"
        return written

    def call_spoiled(self, name, values, draw):
        values = copied(values)
        for _ in range(draw.pick(1, 1, 2)):
            if of_kind(name, values, *ARRAYS):
                draw.pick(*SPOILERS)(name, values, draw)
        self.call(name, values, draw.pick(*AVAILABLE), draw.pick(1, 2), draw.pick(*ALGORITHMS))

    def play(self, operator, seed):
        source = random.Random(f"{operator} {seed}")
        draw = Draw(source, source.choice([np.float32, np.float64]))
        if self.verbose:
            print(f"Round: --operators {operator} --seed {seed}")
        try:
            layer = draw_layer(draw, operator)
            for name in OPERATORS[operator]:
                values = arguments_for(name, layer, draw)
                written = self.call_valid(name, values, draw)
                layer |= {key: written[key] for key in written if key != "input"}
                for _ in range(SPOILED_PER_CALL):
                    self.call_spoiled(name, values, draw)
                if not written:
                    break
        except TooLargeError:
            pass
        except Exception as error:
            error.add_note(f"{describe(*self.last[:2])} {self.last[2:]}")
            error.add_note(f"Repeat with --operators {operator} --seed {seed}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="stop after about this many")
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    parser.add_argument("--operators", nargs="+", choices=OPERATORS, default=OPERATORS, metavar="X")
    parser.add_argument("--verbose", action="store_true", help="print each call before making it")
    options = parser.parse_args()
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    np.seterr(all="ignore")
    fuzzer = Fuzzer(options.verbose)
    for seed in itertools.count(options.seed):
        for operator in options.operators:
            fuzzer.play(operator, seed)
        if fuzzer.outcomes.total() >= options.calls:
            break
    print(
        f"{fuzzer.outcomes.total()} calls, seeds {options.seed} to {seed}:", dict(fuzzer.outcomes)
    )
    names = [name for operator in options.operators for name in OPERATORS[operator]]
    print("Functions without a valid call:", [name for name in names if not fuzzer.valid[name]])


if __name__ == "__main__":
    main()
