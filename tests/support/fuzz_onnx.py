"""Spoils small ONNX models at random. Each must give an answer or a clear error.

`python -m support.fuzz_onnx FIRST_SEED SEEDS` runs it, with `tests` on the path.
"""

import collections
import contextlib
import faulthandler
import pickle
import random
import resource
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import thnn_cy.onnx
from support.onnx_cases import FAMILIES
from support.processes import SANITIZED
from thnn_cy.onnx.operators import OPERATORS

INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 100, 2**31, 2**45, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 0.5, 2.0, -1.0, 1e-30, 3e38, np.inf, -np.inf, np.nan]
WORDS = ["", "?", "nearest", "cubic", "reflect", "SAME_UPPER", "VALID", "bidirectional", "Relu"]
MOST_SECONDS = 60  # For one model.
MOST_MEMORY = 1 << 30  # On top of what the process has at the start.


def messages(message):
    """The message and all those inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from messages(part)


def some(model, kind, choice):
    found = [message for message in messages(model) if isinstance(message, kind)]
    return choice(found) if found else kind()


def spoil_list(items, new, choice):
    action = choice(["replace", "replace", "add", "drop", "clear", "reverse"]) if items else "add"
    if action == "replace":
        items[choice(range(len(items)))] = new
    elif action == "add":
        items.append(new)
    elif action == "reverse":
        items.reverse()
    else:
        del items[-1 if action == "drop" else 0 :]


def spoil_attribute(model, choice):
    attribute = some(model, AttributeProto, choice)
    attribute.i, attribute.f, attribute.s = choice(INTEGERS), choice(FLOATS), choice(WORDS).encode()
    spoil_list(attribute.ints, choice(INTEGERS), choice)
    spoil_list(attribute.floats, choice(FLOATS), choice)


def add_attribute(model, choice):
    node = some(model, onnx.NodeProto, choice)
    names = list(OPERATORS[node.op_type].attributes) if node.op_type in OPERATORS else []
    setting = choice([choice(INTEGERS), choice(INTEGERS), choice(FLOATS), choice(WORDS), None])
    setting = [choice(INTEGERS) for _ in range(choice([1, 2, 4]))] if setting is None else setting
    node.attribute.append(helper.make_attribute(choice([*names, "value"]), setting))


def spoil_elements(model, choice):
    tensor = some(model, TensorProto, choice)
    with contextlib.suppress(Exception):  # It may be spoiled already.
        array = numpy_helper.to_array(tensor).copy()
        array.flat[choice(range(array.size))] = choice(
            FLOATS if array.dtype.kind == "f" else INTEGERS
        )
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def misshapen(array, choice):
    shape = list(array.shape)
    spoil_list(shape, choice([0, 1, 2, 5]), choice)
    dtype = choice([array.dtype] * 4 + [bool, np.uint8, np.int32, np.int64, np.float32, np.float64])
    return np.resize(array, shape).astype(dtype)


def replace_tensor(model, choice):
    tensor = some(model, TensorProto, choice)
    with contextlib.suppress(Exception):
        array = misshapen(numpy_helper.to_array(tensor), choice)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def rewire(model, choice):
    node, other = some(model, onnx.NodeProto, choice), some(model, onnx.NodeProto, choice)
    name = choice([*other.input, *other.output, "", "nothing"])
    spoil_list(choice([node.input, node.input, node.output]), name, choice)


def change_operator(model, choice):
    node = some(model, onnx.NodeProto, choice)
    node.op_type = choice([*OPERATORS, "If", "Constant", "Block"])
    if choice([True, True, False]):
        del node.attribute[:]
        del node.input[choice([1, 2, 9]) :]


def spoil_field(model, choice):
    """Any field of any message, which includes types, lengths, opsets and names."""
    message = choice(list(messages(model)))
    field = choice(message.DESCRIPTOR.fields)
    new = choice(INTEGERS + WORDS + list(range(30)))
    try:
        if hasattr(getattr(message, field.name), "append"):
            spoil_list(getattr(message, field.name), new, choice)
        else:
            setattr(message, field.name, new)
    except (TypeError, ValueError, AttributeError):
        message.ClearField(field.name)


SPOILERS = (
    spoil_attribute,
    add_attribute,
    spoil_elements,
    replace_tensor,
    rewire,
    change_operator,
    spoil_field,
)


def spoiled(original, feed, choice):
    """The bytes of a model, and a feed for it."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    with np.errstate(all="ignore"):
        for _ in range(choice([0, 1, 1, 1, 2, 3])):
            choice(SPOILERS)(model, choice)
        if choice(range(4)) == 0:
            feed = {name: choice([x, misshapen(x, choice)]) for name, x in feed.items()}
            for value in model.graph.input:
                value.ClearField("type")
    contents = bytearray(model.SerializeToString())
    if contents and choice(range(8)) == 0:
        position = choice(range(len(contents)))
        contents[position : choice([position + 1] * 3 + [None])] = [choice(range(256))]
    return bytes(contents), feed


def outcome(contents, feed):
    """Raises whatever is not a clear error. A run's error must say which node or input it is."""
    try:
        model = thnn_cy.onnx.load(contents)
    except thnn_cy.onnx.FormatError:
        return "refused at load"
    try:
        pickle.loads(pickle.dumps(model)).forward(feed)
    except MemoryError:
        return "out of memory"
    except (ValueError, TypeError, IndexError) as error:
        if not any(part in str(error) for part in ("): ", "the model takes", "condition")):
            raise
        return "refused at run"
    return "answered"


def fuzz(seeds):
    """How often each outcome occurred. Failures are printed."""
    counts = collections.Counter()
    for seed in seeds:
        choice = random.Random(seed).choice
        families = [list(family(np.random.default_rng(seed))) for family in FAMILIES]
        for number in range(1000):
            contents, feed = spoiled(*choice(choice(families)), choice)
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            try:
                with warnings.catch_warnings(action="error"):
                    counts[outcome(contents, feed)] += 1
            except Exception:
                counts["failed"] += 1
                print(f"seed {seed}, model {number}", traceback.format_exc(-3), file=sys.stderr)
    faulthandler.cancel_dump_traceback_later()
    return counts


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    faulthandler.enable()
    thnn_cy.set_num_threads(1)
    if sys.platform == "linux" and not SANITIZED:
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MOST_MEMORY,) * 2)
    counts = fuzz(range(first, first + count))
    print(dict(counts))
    sys.exit("failed" in counts)
