"""The way into every operator, for Python and C callers alike."""

from libc.string cimport memcpy, strcpy

from .errors cimport fail
from .function cimport (
    ARRAY,
    INDICES,
    MAX_ARGUMENTS,
    OPTIONAL,
    RETURNED,
    STRING,
    WRITTEN,
    Signature,
)
from .isa cimport current_isa
from .operand cimport Operand
from .scratch cimport release_scratch, scratch
from .threads cimport default_threads, usable_threads
from .types cimport (
    IDX_MAX,
    THNN_CONVOLUTION_WINOGRAD,
    THNN_MAX_DIMS,
    THNN_NEEDS_OUTPUT,
    THNN_VALUE_ERROR,
    Report,
    State,
    Tensor,
    THNN_AnyTensor,
    idx,
    times,
)


cdef void read_operand(
    State* state, Operand* operand, const char* name, int traits, idx itemsize
) noexcept nogil:
    cdef THNN_AnyTensor* given = operand.given
    cdef idx extent = 1, count = 1
    cdef int axis
    operand.tensor = Tensor(data=given.data, name=name, ndim=0, size=&given.size[0], count=0)
    operand.bytes = 0
    operand.written = traits & WRITTEN
    if not given.data and traits & RETURNED:
        return
    if not 0 <= given.ndim <= THNN_MAX_DIMS:
        fail(state, THNN_VALUE_ERROR, "%s has ndim %d, expected 0 to %d",
             name, given.ndim, <int>THNN_MAX_DIMS)
        return
    for axis in range(given.ndim):
        extent = times(extent, max(given.size[axis], 1))
        if given.size[axis] < 0 or extent > IDX_MAX // 8:
            fail(state, THNN_VALUE_ERROR, "%s has the impossible size %lld along axis %d",
                 name, given.size[axis], axis)
            return
        count *= given.size[axis]
    if count and (not given.data or <size_t>given.data & (itemsize - 1)):
        fail(state, THNN_VALUE_ERROR, "%s has data at %p, expected a multiple of %lld other than 0",
             name, given.data, itemsize)
    operand.tensor.ndim = given.ndim
    operand.tensor.count = count
    operand.bytes = count * itemsize


cdef inline bint overlap(const Operand* a, const Operand* b) noexcept nogil:
    cdef size_t first = <size_t>a.tensor.data, second = <size_t>b.tensor.data
    return a.bytes and b.bytes and first < second + b.bytes and second < first + a.bytes


cdef bint coincide(const Tensor* a, const Tensor* b) noexcept nogil:
    cdef bint same = a.data == b.data and a.ndim == b.ndim
    cdef int axis
    for axis in range(a.ndim):
        same = same and a.size[axis] == b.size[axis]
    return same


cdef void separate(State* state, Operand* operands, int count, bint elementwise) noexcept nogil:
    """Moves each input that an output overlaps into scratch memory, unless that is harmless."""
    cdef int i, j
    cdef void* copy
    for i in range(count):
        if not operands[i].written:
            continue
        for j in range(count):
            if i == j or not overlap(&operands[i], &operands[j]):
                continue
            if (elementwise and coincide(&operands[i].tensor, &operands[j].tensor)
                    and (not operands[j].written or operands[i].paired and operands[j].paired)):
                continue
            if operands[j].written:
                fail(state, THNN_VALUE_ERROR, "%s and %s share memory, but both are written",
                     operands[i].tensor.name, operands[j].tensor.name)
            copy = scratch(state, operands[j].bytes, 1)
            if not copy:
                return
            operands[j].tensor.data = memcpy(copy, operands[j].tensor.data, operands[j].bytes)


cdef void overwrite(const Tensor* source, const Tensor* target, idx itemsize) noexcept nogil:
    """Completes a call with `inplace` whose output lies elsewhere."""
    if source.count and source.data != target.data:
        memcpy(source.data, target.data, source.count * itemsize)


cdef extern from * nogil:
    """
    static __thread const char *latest_algorithm;
    static __thread int latest_fell_back;
    """
    const char* latest_algorithm
    bint latest_fell_back


def latest_report() -> tuple[str | None, bool]:
    """The algorithm of this thread's latest call, and whether a guard fell back from it."""
    return latest_algorithm.decode() if latest_algorithm else None, latest_fell_back


cdef State open_call(const char* function, char* message) noexcept nogil:
    message[0] = 0
    return State(status=0, threads=default_threads(), convolution=0, isa=current_isa(),
                 function=function, message=message, scratch=NULL, lasting=False,
                 report=Report(algorithm=NULL, fell_back=False))


cdef void close_call(State* state) noexcept nogil:
    global latest_algorithm, latest_fell_back
    latest_algorithm, latest_fell_back = state.report.algorithm, state.report.fell_back
    release_scratch(state)


cdef int invoke(
    THNNState* settings, const void* function, int is_double, const THNN_Argument* given
) noexcept nogil:
    return invoke_in_layouts(settings, function, is_double, given, 0)


cdef int invoke_in_layouts(
    THNNState* settings, const void* function, int is_double, const THNN_Argument* given,
    int channels_last,
) noexcept nogil:
    """`channels_last` has a bit for each argument, which is set if it lies so."""
    cdef const Signature* signature = <const Signature*>function
    cdef THNNState defaults
    cdef Operand operands[MAX_ARGUMENTS]
    cdef THNN_Argument args[MAX_ARGUMENTS]
    cdef int i, traits, count = 0
    cdef bint inplace = signature.inplace >= 0 and given[signature.inplace].integer
    if not settings:
        defaults.threads = defaults.convolution = 0
        settings = &defaults
    cdef State state = open_call(signature.name, settings.message)
    state.convolution = settings.convolution
    if settings.threads:
        state.threads = usable_threads(settings.threads)
    if not 0 <= settings.convolution <= THNN_CONVOLUTION_WINOGRAD:
        fail(&state, THNN_VALUE_ERROR,
             "state.convolution is %d, expected a THNN_CONVOLUTION_ value", settings.convolution)
    if settings.threads < 0:
        fail(&state, THNN_VALUE_ERROR, "state.threads is %d, expected 0 or more", settings.threads)

    for i in range(signature.count):
        args[i] = given[i]
        traits = signature.traits[i]
        if traits & (ARRAY | STRING) and not given[i].pointer:
            if not traits & OPTIONAL:
                fail(&state, THNN_VALUE_ERROR, "%s is NULL, but it is required", signature.names[i])
        elif traits & ARRAY:
            operands[count].given = <THNN_AnyTensor*>given[i].pointer
            read_operand(&state, &operands[count], signature.names[i], traits,
                         8 if is_double or traits & INDICES else 4)
            operands[count].paired = inplace and i in (signature.source, signature.target)
            operands[count].written |= operands[count].paired
            operands[count].channels_last = channels_last >> i & 1
            args[i].pointer = &operands[count].tensor
            count += 1

    if not state.status:
        separate(&state, operands, count, signature.elementwise)
    if not state.status:
        signature.entries[is_double](&state, args)
    if inplace and not state.status:
        overwrite(<const Tensor*>args[signature.source].pointer,
                  <const Tensor*>args[signature.target].pointer, 8 if is_double else 4)
    close_call(&state)

    if state.status >= 0:
        for i in range(count):
            if operands[i].written and not operands[i].given.data:
                operands[i].given.ndim = operands[i].tensor.ndim
    if state.status == THNN_NEEDS_OUTPUT:
        # Python callers pass here on most calls, so this message is not formatted.
        strcpy(settings.message, "an output's data is NULL: allocate its shape and call again")
    return state.status
