"""Lists the cache lines of the next box, which the product prefetches while it works."""


cdef enum:
    LOOKAHEAD = 4096  # cache lines


# A worker's list of the cache lines that it will copy next.
cdef struct Lookahead:
    Ahead ahead
    const void** start
    idx room


cdef inline Buffers lookahead_buffers(State* state, const Job* job) noexcept nogil:
    """A job whose arrays fit in L2 gets none."""
    if job.positions * (job.sources + job.targets) * sizeof(real) < 1 << 20:
        return Buffers(memory=NULL, step=0)
    return buffers_for(state, job, LOOKAHEAD * sizeof(void*) // sizeof(real))


cdef inline Lookahead start_lookahead(Buffers buffers, int worker) noexcept nogil:
    cdef const void** start = <const void**>own(buffers, worker) if buffers.memory else NULL
    return Lookahead(ahead=Ahead(next=start, stop=start), start=start,
                     room=LOOKAHEAD if start else 0)


cdef void look_ahead(
    Lookahead* lookahead, const Geometry* geometry, const Side* side, const real* array, Box box,
    idx plane, idx planes,
) noexcept nogil:
    """Lists the lines of a box of these planes, as far as there is room."""
    cdef const void** stop = lookahead.ahead.stop
    cdef const char* line
    cdef const char* end
    cdef idx frame, part, i, y, rows, length
    cdef View view
    for frame in range(box.frames if lookahead.room else 0):
        for part in range(side.parts // side.axis[2].parts):
            view = view_part(geometry, side, plane, part * side.axis[2].parts, box.frame + frame,
                             &box)
            rows, length = view.y_end - view.y_begin, (view.x_end - view.x_begin) * view.x_step
            if rows and view.row_step - length < LINE:
                rows, length = 1, (rows - 1) * view.row_step + length
            for i in range(planes):
                for y in range(rows):
                    if stop - lookahead.start + length // LINE + 2 > lookahead.room:
                        return
                    line = <const char*>(array + view.first + i * side.volume + y * view.row_step)
                    end = line + length * sizeof(real)
                    line -= <size_t>line % 64
                    while line < end:
                        stop[0] = line
                        stop += 1
                        line += 64
                    lookahead.ahead.stop = stop
