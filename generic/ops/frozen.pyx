"""A frozen network's convolution: packed filters, with a shortcut and an activation fused in."""

from libc.math cimport INFINITY

from .common cimport (
    THNN_AUTO, THNN_CONVOLUTION_AUTO, State, Tensor, accreal, dims, expect_shape, idx, reals,
    shape_output, sliding,
)
from .convolution cimport (
    BACKWARD, FORWARD, Arrays, Finish, Store, pack_convolution, plan_convolution, run_convolution,
)

include "convolution_layer.pxi"


cdef Form form_of(State* state, const Tensor* weight, const Tensor* window) noexcept nogil:
    """`window` holds the groups, whether it is transposed, and then for T, H and W the stride, the
    padding, the dilation and the adjustment."""
    cdef const idx* numbers = <const idx*>window.data
    cdef Form form = plain(3 if weight.ndim == 5 else 2, sliding(1), sliding(1), sliding(1), 1)
    cdef int i
    expect_shape(state, window, dims(14))
    if state.status:
        return form
    form.groups, form.transposed = numbers[0], numbers[1] != 0
    for i in range(3 - form.axes, 3):
        form.axis[i] = sliding(THNN_AUTO, numbers[2 + 4 * i], numbers[3 + 4 * i],
                               numbers[4 + 4 * i])
        form.adjustment[i] = numbers[5 + 4 * i]
    return form


cdef void* plan_frozen(
    State* state, const Layer* layer, const Form* form, Store* store
) noexcept nogil:
    state.convolution = THNN_CONVOLUTION_AUTO
    return plan_convolution(state, &layer.convolution, BACKWARD if form.transposed else FORWARD,
                            store)


cdef void convolution_pack(
    State* state, const Tensor* input, Tensor* packed, const Tensor* weight, const Tensor* window
) noexcept nogil:
    cdef Form form = form_of(state, weight, window)
    cdef Layer layer = check_layer(state, input, weight, form)
    cdef Store store = Store(memory=reals(packed), used=0, filled=False)
    cdef void* plan = plan_frozen(state, &layer, &form, &store)
    shape_output(state, packed, dims(max(store.used, 1)))
    if not state.status:
        pack_convolution(plan, reals(weight))


cdef void convolution_run(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* packed, const Tensor* window, const Tensor* shortcut, const Tensor* slopes,
    accreal low, accreal high,
) noexcept nogil:
    cdef Form form = form_of(state, weight, window)
    cdef Layer layer = check_layer(state, input, weight, form)
    expect_shape(state, bias, dims(layer.planes))
    expect_shape(state, slopes, dims(layer.planes))
    expect_shape(state, shortcut, layer.output)
    shape_output(state, output, layer.output)
    if state.status:
        return
    cdef Store store = Store(memory=reals(packed), used=0, filled=True)
    cdef void* plan = plan_frozen(state, &layer, &form, &store)
    expect_shape(state, packed, dims(max(store.used, 1)))
    cdef Finish finish = Finish(shortcut=reals(shortcut), slopes=reals(slopes), low=<real>low,
                                high=<real>high)
    cdef Arrays arrays = arrays_of(input, output, weight, bias)
    if form.transposed:
        arrays = arrays_of(output, input, weight, bias)
    if shortcut or slopes or low > -INFINITY or high < INFINITY:
        arrays.finish = &finish
    if not state.status:
        run_convolution(plan, arrays)
