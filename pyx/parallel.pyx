"""The parallel loop that every operator hands its pieces of work to.

This module loads with the first operator, not with the package. If PyTorch has been imported by
then, the loop binds to PyTorch's OpenMP runtime, and the two share their workers.
"""

from cython.parallel cimport prange

from .threads cimport MAX_THREADS
from .workarounds cimport Team, leave_team, plan_team, step_aside


cdef extern from * nogil:
    """
    #define claim(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    idx claim(idx* counter)


# The pieces that one thread starts on.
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
    cdef Team team
    cdef idx piece
    cdef int worker
    threads = min(threads, pieces)
    if threads > 1:
        team = plan_team(threads)
        threads = min(threads, team.size)
    if threads <= 1:
        for piece in range(pieces):
            task(job, piece, 0)
        return
    for worker in range(threads):
        shares[worker].next = pieces * worker // threads
        shares[worker].stop = pieces * (worker + 1) // threads
    for worker in prange(team.size, num_threads=team.size, schedule="static", chunksize=1):
        step_aside(&team)
        if worker < threads:
            work_through(task, job, shares, worker, threads)
        leave_team(&team)
