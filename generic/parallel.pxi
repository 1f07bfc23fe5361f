"""The parallel loop that a template hands its pieces of work to."""

from cython.parallel cimport prange


cdef extern from * nogil:
    """
    #define claim(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)

    /* prange makes its counter firstprivate only to quiet a warning. GCC answers that with a
     * barrier, at which the caller would sleep until its workers had woken. */
    #define firstprivate(counter)
    """
    idx claim(idx* counter)


# Does one piece of a job. `worker` is below the loop's thread count, and picks scratch memory.
ctypedef void (*Task)(const void* job, idx piece, int worker) noexcept nogil


cdef struct Share:
    idx next
    idx stop
    char rest_of_cache_line[48]


cdef void work_through(
    Task task, const void* job, Share* shares, int worker, int threads
) noexcept nogil:
    cdef Share* share
    cdef idx piece
    cdef int turn
    for turn in range(threads):
        share = &shares[(worker + turn) % threads]
        piece = claim(&share.next)
        while piece < share.stop:
            task(job, piece, worker)
            piece = claim(&share.next)


cdef void for_each(Task task, const void* job, idx pieces, int threads) noexcept nogil:
    """Runs task(job, piece, worker) for every piece, on at most `threads` threads.

    A thread starts on its own run of neighbouring pieces, in order, and then helps with the
    others'. One thread does not enter OpenMP, which would cost 0.8 microseconds.
    """
    cdef Share shares[MAX_THREADS]
    cdef idx piece
    cdef int worker
    threads = min(threads, pieces)
    if threads <= 1:
        for piece in range(pieces):
            task(job, piece, 0)
        return
    cdef Caller caller = before_team(threads)
    threads = min(threads, caller.team)
    for worker in range(threads):
        shares[worker].next = pieces * worker // threads
        shares[worker].stop = pieces * (worker + 1) // threads
    for worker in prange(caller.team, num_threads=caller.team, schedule="static", chunksize=1):
        step_aside(&caller)
        if worker < threads:
            work_through(task, job, shares, worker, threads)
        leave_team(&caller)
