"""unfolded_copy and unfolded_acc: im2col of one image, and its transpose."""

from .common cimport (
    CONVOLUTION, Axis, Planes, Shape, State, Task, Tensor, Window, ceil_div, dims, expect_shape,
    for_each, idx, planes_of, real, reals, refuse_shape, scratch, shape_output, sliding,
    threads_for, times, told, window_over,
)
from .reorder cimport ReorderKernels, View, Walk, reorder_kernels, view_of
from .summation cimport LONGEST_CHAIN, carry, settle


cdef struct Unfolding:
    const ReorderKernels* reorder
    Window window
    idx planes
    idx bands  # pieces per plane
    real* image
    real* columns
    double* totals  # a band for each worker, if a pixel gains many terms


cdef enum:
    BAND = 32768  # elements of finput in one piece


cdef Shape check_unfolding(
    State* state, Unfolding* job, const Tensor* input, Axis h, Axis w, idx nInputPlane,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    """Returns the shape of finput."""
    if input.ndim != 3:
        refuse_shape(state, input, "(I, H, W)")
    cdef Planes x = planes_of(state, input, 2)
    job.window = window_over(state, &x, sliding(1), h, w, CONVOLUTION)
    job.planes = told(state, "nInputPlane", nInputPlane, x.planes)
    told(state, "inputWidth", inputWidth, x.size[2])
    told(state, "inputHeight", inputHeight, x.size[1])
    told(state, "outputWidth", outputWidth, job.window.out[2])
    told(state, "outputHeight", outputHeight, job.window.out[1])
    return dims(times(x.planes, job.window.taps), job.window.out_volume)


cdef void move_band(const Unfolding* job, idx piece, bint add, int worker) noexcept nogil:
    """Copying divides the rows of the output, and adding those of the image."""
    cdef const Axis* h = &job.window.axis[1]
    cdef const Axis* w = &job.window.axis[2]
    cdef idx plane = piece // job.bands, band = piece % job.bands
    cdef idx height = ceil_div(h.size if add else h.out, job.bands)
    cdef idx top = band * height, y, x, taps = 0
    cdef real* image = job.image + plane * h.size * w.size
    cdef real* columns = job.columns + plane * job.window.taps * job.window.out_volume
    cdef Walk down = Walk(start=-h.pad, step=h.stride, count=h.out, size=h.size)
    cdef double* totals = job.totals + worker * height * w.size if job.totals else NULL
    cdef View view
    if top >= (h.size if add else h.out):
        return
    if add:
        image += top * w.size
        down.start, down.size = down.start - top, min(height, h.size - top)
    else:
        columns += top * w.out
        down.start, down.count = down.start + top * h.stride, min(height, h.out - top)
    for y in range(h.kernel):
        for x in range(w.kernel):
            view = view_of(down, Walk(start=x - w.pad, step=w.stride, count=w.out, size=w.size))
            if add:
                job.reorder.scatter(columns + (y * w.kernel + x) * job.window.out_volume, 0, w.out,
                                 image, 0, 1, &view, True)
            else:
                job.reorder.gather(columns + (y * w.kernel + x) * job.window.out_volume, 0, w.out,
                                image, 0, 1, &view)
            taps += 1
            if totals and taps % LONGEST_CHAIN == 0:
                carry(totals, image, down.size * w.size, taps == LONGEST_CHAIN)
        down.start += 1
    if totals:
        settle(image, totals, down.size * w.size)


cdef void copy_band(const void* job, idx piece, int worker) noexcept nogil:
    move_band(<const Unfolding*>job, piece, False, worker)


cdef void add_band(const void* job, idx piece, int worker) noexcept nogil:
    move_band(<const Unfolding*>job, piece, True, worker)


cdef void run_unfolding(
    State* state, Unfolding* job, Task task, const Tensor* finput, const Tensor* input
) noexcept nogil:
    if state.status:
        return
    job.reorder, job.image, job.columns = reorder_kernels(state.isa), reals(input), reals(finput)
    job.bands = min(ceil_div(finput.count // job.planes, BAND), ceil_div(job.window.out[1], 8))
    cdef int threads = threads_for(state, finput.count / 2.0)
    cdef idx band = ceil_div(input.size[1], job.bands) * input.size[2]
    job.totals = NULL
    if task == add_band and job.window.taps > LONGEST_CHAIN:
        job.totals = <double*>scratch(state, threads * band, sizeof(double))
    if not state.status:
        for_each(task, job, job.planes * job.bands, threads)


cdef void unfolded_copy(
    State* state, Tensor* finput, const Tensor* input, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx nInputPlane, idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Unfolding job
    shape_output(state, finput, check_unfolding(
        state, &job, input, sliding(kH, dH, padH), sliding(kW, dW, padW), nInputPlane, inputWidth,
        inputHeight, outputWidth, outputHeight,
    ))
    run_unfolding(state, &job, copy_band, finput, input)


cdef void unfolded_acc(
    State* state, const Tensor* finput, Tensor* input, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx nInputPlane, idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Unfolding job
    expect_shape(state, finput, check_unfolding(
        state, &job, input, sliding(kH, dH, padH), sliding(kW, dW, padW), nInputPlane, inputWidth,
        inputHeight, outputWidth, outputHeight,
    ))
    run_unfolding(state, &job, add_band, finput, input)
