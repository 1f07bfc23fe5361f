"""im2col and col2im of a whole image. A piece of work takes a band of one plane's rows."""

from .common cimport Axis, State, Window, ceil_div, for_each, idx, real, scratch, threads_for
from .reorder cimport ReorderKernels, View, Walk, reorder_kernels, view_of
from .summation cimport CARRY_PERIOD, carry, settle


cdef struct Unfolding:
    const ReorderKernels* reorder
    const Window* window
    bint add
    idx bands  # for each plane
    real* image
    real* columns
    double* totals  # a band for each worker, if a pixel gains many terms


cdef enum:
    BAND = 32768  # the elements of the matrix in one piece


cdef void move_band(const void* context, idx piece, int worker) noexcept nogil:
    """im2col divides the rows of the output, and col2im those of the image, which it writes."""
    cdef const Unfolding* job = <const Unfolding*>context
    cdef const Axis* h = &job.window.axis[1]
    cdef const Axis* w = &job.window.axis[2]
    cdef idx plane = piece // job.bands, rows = h.size if job.add else h.out
    cdef idx height = ceil_div(rows, job.bands), top = piece % job.bands * height, x, taps = 0
    cdef real* image = job.image + plane * h.size * w.size
    cdef real* columns = job.columns + plane * job.window.taps * job.window.out_volume
    cdef Walk down = Walk(start=-h.pad, step=h.stride, count=h.out, size=h.size)
    cdef double* totals = job.totals + worker * height * w.size if job.totals else NULL
    cdef View view
    if top >= rows:
        return
    if job.add:
        image += top * w.size
        down.start, down.size = down.start - top, min(height, h.size - top)
    else:
        columns += top * w.out
        down.start, down.count = down.start + top * h.stride, min(height, h.out - top)
    for _ in range(h.kernel):
        for x in range(w.kernel):
            view = view_of(down, Walk(start=x - w.pad, step=w.stride, count=w.out, size=w.size))
            if job.add:
                job.reorder.scatter(columns + taps * job.window.out_volume, 0, w.out, image, 0, 1,
                                    &view, True)
            else:
                job.reorder.gather(columns + taps * job.window.out_volume, 0, w.out, image, 0, 1,
                                   &view)
            taps += 1
            if totals and taps % CARRY_PERIOD == 0:
                carry(totals, image, down.size * w.size, taps == CARRY_PERIOD)
        down.start += 1
    if totals:
        settle(image, totals, down.size * w.size)


cdef void unfold_image(
    State* state, const Window* window, idx planes, real* image, real* columns, bint add
) noexcept nogil:
    if state.status:
        return
    cdef idx size = window.taps * window.out_volume
    cdef Unfolding job = Unfolding(reorder=reorder_kernels(state.isa), window=window, add=add,
                                   image=image, columns=columns, totals=NULL,
                                   bands=min(ceil_div(size, BAND), ceil_div(window.out[1], 8)))
    cdef int threads = threads_for(state, planes * size / 2.0)
    cdef idx band = ceil_div(window.axis[1].size, job.bands) * window.axis[2].size
    if add and window.taps > CARRY_PERIOD:
        job.totals = <double*>scratch(state, threads * band, sizeof(double))
    if not state.status:
        for_each(move_band, &job, planes * job.bands, threads)
