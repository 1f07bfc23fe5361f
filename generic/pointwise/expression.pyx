"""Computes a whole elementwise expression in one pass over its arrays.

An expression is a short list of instructions. Each instruction runs over one tile of some hundreds
of elements at a time, and leaves its results in a *register*, which is a block of the L1 cache. An
array whose tiles are dense is read or written in place. Any other passes through a register of its
own, and is not loaded again while its tile stays the same, as a per-channel vector's does.
"""

from libc.stdint cimport uint8_t, uintptr_t
from thnn_cy._core.plan cimport raise_failure
from thnn_cy._core.runnable cimport MOST_OPERANDS, Runnable
from thnn_cy._core.tiling cimport (
    TILE_AXES, TileCursor, TileGrid, has_dense_tiles, next_tile, pieces_for, plan_tiling, seek_tile,
)

from .common cimport (
    IDX_MAX, Report, Workspace, for_each, idx, real, round_up, scratch, threads_for,
)
from .reorder cimport BoxCopy, ReorderKernels, reorder_kernels


cdef extern from "pointwise/expression.h" nogil:
    ctypedef void (*BlockFunction)(real*, const real*, const real*, const real*, idx) noexcept
    ctypedef void (*BoxLoader)(real* to, const void* source, const BoxCopy* box) noexcept

    ctypedef struct Opcode:
        const char* name
        BlockFunction apply
        int operands, cycles

    ctypedef struct ExpressionKernels:
        int lanes
        const Opcode* opcodes
        BoxLoader load_uint8, load_int32, load_int64, load_float, load_double
        void store_truths(uint8_t* to, const real* source, const BoxCopy* box) nogil
        void fill(real* to, real value, idx n) nogil

    const ExpressionKernels* expression_kernels(int isa)


cdef enum:
    LINE = 64
    ALL_REGISTERS_BYTES = 24576  # three quarters of a small L1 cache
    LARGEST_REGISTER_BYTES = 4096
    MOST_REGISTERS = 96
    CYCLES_PER_ARRAY = 2  # to move 32 bytes between the outer caches and L1


# The registers are numbered: the output, the input arrays, the constants and then the temporaries.
cdef struct Instruction:
    BlockFunction apply
    uint8_t to
    uint8_t operands[3]


cdef struct ArrayAccess:
    BoxLoader convert  # NULL if the elements are reals
    int itemsize
    bint in_place


cdef struct Expression:
    const ExpressionKernels* kernels
    const ReorderKernels* reorder
    Instruction* instructions
    real* constants
    int instruction_count, constant_count, register_count, threads
    idx register_size, pieces
    TileGrid tiling
    ArrayAccess access[MOST_OPERANDS]


cdef struct Evaluation:
    const Expression* expression
    void** data


cdef inline void describe_tile(
    const TileGrid* tiling, const TileCursor* at, int array, idx* size, idx* strides, idx* dense
) noexcept nogil:
    cdef int i
    for i in range(TILE_AXES):
        size[i], strides[i] = at.size[i], tiling.axis[i].strides[array]
    dense[0], dense[1], dense[2] = 1, size[0], size[0] * size[1]


cdef void load_tile(
    const Expression* e, const TileCursor* at, int array, real* to, const char* source
) noexcept nogil:
    cdef BoxCopy box
    describe_tile(&e.tiling, at, array, box.size, box.source, box.to)
    if e.access[array].convert:
        e.access[array].convert(to, source, &box)
    else:
        e.reorder.copy_box(to, <const real*>source, &box)


cdef void store_tile(
    const Expression* e, const TileCursor* at, char* to, const real* source
) noexcept nogil:
    cdef BoxCopy box
    describe_tile(&e.tiling, at, 0, box.size, box.to, box.source)
    if e.access[0].itemsize == 1:
        e.kernels.store_truths(<uint8_t*>to, source, &box)
    else:
        e.reorder.copy_box(<real*>to, source, &box)


cdef void evaluate_tiles(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Expression* e = (<const Evaluation*>context).expression
    cdef char** data = <char**>(<const Evaluation*>context).data
    cdef char memory[ALL_REGISTERS_BYTES + LINE]
    cdef real* own = <real*>round_up(<uintptr_t>&memory[0], LINE)
    cdef real* registers[MOST_REGISTERS]
    cdef idx held[MOST_OPERANDS]  # the offset of the tile that each array's own register holds
    cdef idx first = e.tiling.tiles * piece // e.pieces, n, _tile
    cdef idx columns = 0, rows = 0, count = 0
    cdef const Instruction* step
    cdef TileCursor at
    cdef char* address
    cdef bint whole
    cdef int i
    for i in range(e.register_count):
        registers[i] = own + i * e.register_size
    for i in range(e.constant_count):
        e.kernels.fill(registers[e.tiling.arrays + i], e.constants[i], e.register_size)
    seek_tile(&e.tiling, &at, first)
    for _tile in range(first, e.tiling.tiles * (piece + 1) // e.pieces):
        if at.size[0] != columns or at.size[1] != rows or at.size[2] != count:
            columns, rows, count = at.size[0], at.size[1], at.size[2]
            for i in range(e.tiling.arrays):
                held[i] = IDX_MAX
        # An instruction takes at least a vector, which a shorter tile's arrays may not have.
        n = columns * rows * count
        whole = n >= e.kernels.lanes
        for i in range(e.tiling.arrays):
            address = data[i] + at.offsets[i] * e.access[i].itemsize
            if e.access[i].in_place and whole:
                registers[i] = <real*>address
                continue
            registers[i] = own + i * e.register_size
            if i and held[i] != at.offsets[i]:
                if not whole:
                    e.kernels.fill(registers[i], 1, 1)
                load_tile(e, &at, i, registers[i], address)
                held[i] = at.offsets[i]
        for i in range(e.instruction_count):
            step = &e.instructions[i]
            step.apply(registers[step.to], registers[step.operands[0]], registers[step.operands[1]],
                       registers[step.operands[2]], n if whole else e.kernels.lanes)
        if registers[0] == own:
            store_tile(e, &at, data[0] + at.offsets[0] * e.access[0].itemsize, own)
        next_tile(&e.tiling, &at)


cdef dict number_opcodes():
    cdef const Opcode* opcodes = expression_kernels(0).opcodes
    cdef dict numbers = {}
    while opcodes[len(numbers)].name:
        numbers[opcodes[len(numbers)].name.decode()] = len(numbers)
    return numbers


OPCODES = number_opcodes()


cdef ArrayAccess access_to(const ExpressionKernels* kernels, dtype) except *:
    cdef ArrayAccess access = ArrayAccess(convert=NULL, itemsize=dtype.itemsize, in_place=False)
    cdef str kind = dtype.kind if dtype.isnative else ""
    if kind == "f" and access.itemsize in (4, 8):
        if access.itemsize != sizeof(real):
            access.convert = kernels.load_float if access.itemsize == 4 else kernels.load_double
    elif kind == "i" and access.itemsize in (4, 8):
        access.convert = kernels.load_int32 if access.itemsize == 4 else kernels.load_int64
    elif kind in ("b", "u") and access.itemsize == 1:
        access.convert = kernels.load_uint8
    else:
        raise TypeError(f"an expression cannot take an array of {dtype}")
    return access


cdef idx assemble(Expression* e, instructions, list input_registers) except -1:
    """Gives each result a register that no live value has, and returns the cycles for 32 bytes."""
    cdef dict last_readers = {
        operand: i for i, (_, operands) in enumerate(instructions) for operand in operands
    }
    cdef dict registers = dict(enumerate(input_registers))
    cdef list free = []
    cdef const Opcode* opcode
    cdef Instruction* step
    cdef idx cycles = 0
    cdef int number, j
    for number, (name, operands) in enumerate(instructions):
        step, opcode = &e.instructions[number], &e.kernels.opcodes[<int>OPCODES[name]]
        if len(operands) != opcode.operands:
            raise ValueError(f"{name} takes {opcode.operands} operands, not {len(operands)}")
        step.apply, cycles = opcode.apply, cycles + opcode.cycles
        for j in range(3):
            step.operands[j] = registers[operands[j % opcode.operands]]
        if number == e.instruction_count - 1:
            step.to = 0
        elif free:
            step.to = free.pop()
        else:
            step.to, e.register_count = e.register_count, e.register_count + 1
        if e.register_count > MOST_REGISTERS:
            raise ValueError(f"the expression needs more than {MOST_REGISTERS} registers")
        registers[~number] = step.to
        for operand in operands:
            if operand < 0 and last_readers[operand] == number and operand in registers:
                free.append(registers.pop(operand))
    return cycles


cdef class KeptExpression(Runnable):
    """An instruction is an opcode's name and its operands. The last one's result is the output.

    Operand i >= 0 is input i, and operand ~i is the result of instruction i. An input is a float,
    or an array of the output's shape, whose elements are converted as they are loaded. `run` takes
    the output and the arrays. The output has reals or booleans. It may be exactly an input only if
    the plan `overwrites`, which takes each tile of results through a register.
    """

    cdef Expression expression
    cdef Workspace nothing

    def __init__(self, instructions, output, *inputs, bint overwrites=False):
        cdef Expression* e = &self.expression
        cdef list arrays = [output] + [x for x in inputs if not isinstance(x, float)]
        if not instructions or len(arrays) > MOST_OPERANDS or len(inputs) >= MOST_REGISTERS:
            raise ValueError(f"expected instructions, and at most {MOST_OPERANDS} arrays")
        cdef int i
        for i, array in enumerate(arrays):
            self.alike("input" if i else "output", array, i == 0)
        e.kernels, e.reorder = expression_kernels(self.state.isa), reorder_kernels(self.state.isa)
        for i, array in enumerate(arrays):
            e.access[i] = access_to(e.kernels, array.dtype)
        if e.access[0].convert != NULL and output.dtype.kind != "b":
            raise TypeError(f"the output has dtype {output.dtype}, expected reals or booleans")
        e.instruction_count, e.register_count = len(instructions), 1 + len(inputs)
        e.instructions = <Instruction*>scratch(&self.state, len(instructions), sizeof(Instruction))
        e.constants = <real*>scratch(&self.state, len(inputs), sizeof(real))
        raise_failure(&self.state)
        cdef list registers = []
        for x in inputs:
            if isinstance(x, float):
                registers.append(len(arrays) + e.constant_count)
                e.constants[e.constant_count] = x
                e.constant_count += 1
            else:
                registers.append(len(registers) + 1 - e.constant_count)
        cdef idx cycles = assemble(e, instructions, registers) + CYCLES_PER_ARRAY * len(arrays)
        self.divide(arrays, cycles)
        e.access[0].in_place &= not overwrites
        self.adopt(&self.nothing)

    cdef int divide(self, list arrays, idx cycles) except -1:
        cdef Expression* e = &self.expression
        cdef idx room = LARGEST_REGISTER_BYTES, tile = 1
        cdef int i
        while room * e.register_count > ALL_REGISTERS_BYTES:
            room //= 2
        e.tiling = plan_tiling(&self.state, arrays, room // sizeof(real))
        for i in range(TILE_AXES):
            tile *= e.tiling.axis[i].tile
        e.register_size = round_up(tile, LINE // sizeof(real))
        for i in range(len(arrays)):
            e.access[i].in_place = e.access[i].convert == NULL and has_dense_tiles(&e.tiling, i)
        e.threads = threads_for(&self.state, e.tiling.elements * (cycles * sizeof(real) / 32.0))
        e.pieces = pieces_for(&e.tiling, e.threads)
        return 0

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef Evaluation job = Evaluation(expression=&self.expression, data=data)
        for_each(evaluate_tiles, &job, self.expression.pieces, self.expression.threads)
