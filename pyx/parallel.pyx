"""The parallel loop that every operator hands its pieces of work to.

This module loads with the first operator, not with the package. If PyTorch has been imported by
then, the loop binds to PyTorch's OpenMP runtime, and the two share their workers.
"""

from cython.parallel cimport prange

from .threads cimport MAX_THREADS
from .workarounds cimport Team, leave_team, plan_team, step_aside, wait_a_moment


cdef extern from * nogil:
    """
    #define claim(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    #define load(counter) __atomic_load_n(counter, __ATOMIC_SEQ_CST)
    #define store(counter, value) __atomic_store_n(counter, value, __ATOMIC_SEQ_CST)
    #define change(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_SEQ_CST)
    static __thread void *own_crew;
    """
    idx claim(idx* counter)
    idx load(idx* counter)
    void store(idx* counter, idx value)
    void change(idx* counter, idx n)
    void* own_crew  # The Crew that this thread leads, or NULL.


# The pieces that one thread starts on.
cdef struct Share:
    idx next
    idx stop
    char rest_of_cache_line[48]


cdef struct Loop:
    Task task
    const void* job
    Share* shares
    int threads


cdef void share_out(const Loop* loop, idx pieces) noexcept nogil:
    cdef int worker
    for worker in range(loop.threads):
        loop.shares[worker].next = pieces * worker // loop.threads
        loop.shares[worker].stop = pieces * (worker + 1) // loop.threads


cdef void work_through(const Loop* loop, int worker) noexcept nogil:
    cdef Share* share
    cdef idx piece
    cdef int turn
    for turn in range(loop.threads if worker < loop.threads else 0):
        share = &loop.shares[(worker + turn) % loop.threads]
        piece = claim(&share.next)
        while piece < share.stop:
            loop.task(loop.job, piece, worker)
            piece = claim(&share.next)


# A crew is a team whose workers stay awake between the loops of its leader. The leader waits only
# for workers that have joined a loop, so one that the system has put aside holds nothing up.
cdef struct Crew:
    idx turn  # It counts up, and is odd while a loop is open, or DISMISSED at the end.
    Loop loop
    int size
    char rest_of_cache_line[64]
    idx joined  # the workers in the loop


cdef enum:
    DISMISSED = -2


cdef void lead(Crew* crew, Loop loop) noexcept nogil:
    global own_crew
    cdef idx waits = 0
    crew.loop, own_crew = loop, NULL
    store(&crew.turn, crew.turn + 1)
    work_through(&loop, 0)
    store(&crew.turn, crew.turn + 1)
    while load(&crew.joined):
        wait_a_moment(&waits)
    own_crew = crew


cdef void serve(Crew* crew, int worker) noexcept nogil:
    cdef idx turn = 0, served = 0, waits = 0
    while turn != DISMISSED:
        if turn & 1 and turn != served:
            change(&crew.joined, 1)
            if load(&crew.turn) == turn:
                work_through(&crew.loop, worker)
            change(&crew.joined, -1)
            served, waits = turn, 0
        wait_a_moment(&waits)
        turn = load(&crew.turn)


cdef bint with_crew(Errand errand, void* context, int threads) noexcept nogil:
    """Runs errand(context) on this thread, with at most `threads` threads kept for its loops.

    Returns whether any loop used them.
    """
    global own_crew
    cdef Crew crew
    cdef Team team
    cdef int worker
    cdef idx turns = 0
    cdef idx* turns_taken = &turns
    crew.turn, crew.joined, crew.size, own_crew = 0, 0, 1, &crew
    if threads > 1:
        team = plan_team(threads)
        crew.size = min(threads, team.size)
    if crew.size == 1:
        errand(context)
    else:
        for worker in prange(team.size, num_threads=team.size, schedule="static", chunksize=1):
            step_aside(&team)
            if worker == 0:
                errand(context)
                turns_taken[0] = crew.turn
                store(&crew.turn, DISMISSED)
            elif worker < crew.size:
                serve(&crew, worker)
            leave_team(&team)
    own_crew = NULL
    return turns > 0


cdef void for_each(Task task, const void* job, idx pieces, int threads) noexcept nogil:
    """Runs task(job, piece, worker) for every piece, on at most `threads` threads.

    A thread starts on its own run of neighbouring pieces, in order, and then helps with the
    others'. One thread does not enter OpenMP, which would cost 0.8 microseconds.
    """
    cdef Share shares[MAX_THREADS]
    cdef Loop loop = Loop(task=task, job=job, shares=&shares[0], threads=min(threads, pieces))
    cdef Crew* crew = <Crew*>own_crew if loop.threads > 1 else NULL
    cdef Team team
    cdef idx piece
    cdef int worker
    if crew:
        loop.threads = min(loop.threads, crew.size)
    elif loop.threads > 1:
        team = plan_team(loop.threads)
        loop.threads = min(loop.threads, team.size)
    if loop.threads <= 1:
        for piece in range(pieces):
            task(job, piece, 0)
        return
    share_out(&loop, pieces)
    if crew:
        lead(crew, loop)
        return
    for worker in prange(team.size, num_threads=team.size, schedule="static", chunksize=1):
        step_aside(&team)
        work_through(&loop, worker)
        leave_team(&team)
