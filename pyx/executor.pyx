"""Runs a list of kept plans one after another, without the GIL and in one parallel region."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from posix.mman cimport madvise
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from .parallel cimport with_crew
from .runnable cimport MOST_OPERANDS, Runnable
from .scratch cimport SANITIZED, WorkerMemory, poison, set_up, unpoison
from .threads cimport default_threads
from .types cimport Report, idx

import numpy as np

cnp.import_array()


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifndef MADV_FREE
    #define MADV_FREE -1
    #endif
    """
    int MADV_FREE


# A piece of one of the arrays that a run is given.
cdef struct Location:
    idx base
    idx start, size  # of its buffer, in bytes
    idx offset  # of its first element within the buffer


cdef struct Step:
    void* plan  # a Runnable
    int operands
    Location workspace, own  # the shared block, and the workers' own
    idx worker_step
    Location locations[MOST_OPERANDS]


cdef struct Execution:
    const Step* steps
    idx next, count
    char** bases
    idx arena_size
    double total  # seconds so far
    double* seconds  # each step's time


# Signals are handled outside the parallel region, which is left this often.
cdef double SECONDS_BETWEEN_CHECKS = 0.05
# A run that is shorter than this would spend more on waking threads than they save.
cdef double SECONDS_WORTH_WAKING = 20e-6
# Advice on a part of a huge page would split it.
cdef size_t HUGE_PAGE = 2 << 20


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline char* address(const Execution* run, Location location) noexcept nogil:
    if SANITIZED and location.base == 0:
        unpoison(run.bases[0] + location.start, location.size)
    return run.bases[location.base] + location.start + location.offset


cdef void run_step(const Execution* run, const Step* step) noexcept nogil:
    """Under AddressSanitizer, all of the arena but the step's own buffers is poisoned."""
    cdef void* data[MOST_OPERANDS]
    cdef Report report = Report(algorithm=NULL, fell_back=False)
    cdef int i
    if SANITIZED:
        poison(run.bases[0], run.arena_size)
    for i in range(MOST_OPERANDS):
        data[i] = address(run, step.locations[i]) if i < step.operands else NULL
    cdef char* workspace = address(run, step.workspace)
    cdef WorkerMemory own = WorkerMemory(first=address(run, step.own), step=step.worker_step)
    set_up((<Runnable>step.plan).workspace, workspace, own)
    (<Runnable>step.plan).execute(data, workspace, &report)
    if SANITIZED:
        unpoison(run.bases[0], run.arena_size)
        # These two may lie in an output that is written later, and not in the arena.
        unpoison(workspace, step.workspace.size)
        unpoison(own.first, step.own.size)


cdef void run_for_a_while(void* context) noexcept nogil:
    cdef Execution* run = <Execution*>context
    cdef double latest = now(), deadline = latest + SECONDS_BETWEEN_CHECKS, before
    while run.next < run.count and latest < deadline:
        run_step(run, &run.steps[run.next])
        before, latest = latest, now()
        run.total += latest - before
        run.seconds[run.next] = latest - before
        run.next += 1


cdef class Executor:
    """`locations` has a list for each plan: a Location for its workspace, and one for each operand.

    `own` has a pair for each: the Location of the workers' own blocks, and their distance.
    Nothing is checked, so the caller answers for their sizes and alignment.
    """

    cdef tuple plans
    cdef cnp.ndarray steps
    cdef bint works_alone  # whether a run has shown that other threads would not help

    def __cinit__(self, plans, locations, own):
        self.plans = tuple(plans)
        self.steps = np.zeros(len(self.plans) * sizeof(Step), np.uint8)
        cdef Step* step = <Step*>cnp.PyArray_DATA(self.steps)
        cdef Runnable plan
        cdef int i
        for plan, (workspace, *operands), blocks in zip(self.plans, locations, own, strict=True):
            if not plan.workspace or len(operands) != len(plan.operands):
                raise TypeError(f"a plan takes {len(plan.operands)} arrays, not {len(operands)}")
            step.plan, step.operands, step.workspace = <void*>plan, len(operands), read(workspace)
            step.own, step.worker_step = read(blocks[0]), blocks[1]
            for i in range(step.operands):
                step.locations[i] = read(operands[i])
            step += 1

    def __call__(self, list bases, list seconds=None) -> None:
        """The first array of `bases` is the arena. Appends each step's time to `seconds`."""
        cdef cnp.npy_intp room = len(bases) + len(self.plans)
        cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &room, cnp.NPY_FLOAT64, False)
        cdef double* times = <double*>cnp.PyArray_DATA(memory)
        cdef Execution run = Execution(
            steps=<Step*>cnp.PyArray_DATA(self.steps), next=0, count=len(self.plans),
            bases=<char**>(times + len(self.plans)), arena_size=len(bases[0]),
            total=0, seconds=times,
        )
        cdef idx i
        for i in range(len(bases)):
            run.bases[i] = <char*>cnp.PyArray_DATA(<cnp.ndarray?>bases[i])
        cdef int threads = 1 if self.works_alone else default_threads()
        cdef bint shared = False
        while run.next < run.count:
            with nogil:
                shared |= with_crew(run_for_a_while, &run, threads)
            PyErr_CheckSignals()
        if threads > 1 and (not shared or run.total < SECONDS_WORTH_WAKING):
            self.works_alone = True
        if seconds is not None:
            seconds += [times[i] for i in range(run.count)]


def free_lazily(cnp.ndarray arena not None) -> bool:
    """Lets the system take the array's pages whenever it needs them, or else returns False.

    They stay usable, but until they are written again their contents may turn to zeros.
    """
    cdef size_t start = <size_t>cnp.PyArray_DATA(arena), stop = start + cnp.PyArray_NBYTES(arena)
    start, stop = (start + HUGE_PAGE - 1) // HUGE_PAGE * HUGE_PAGE, stop // HUGE_PAGE * HUGE_PAGE
    return start < stop and madvise(<void*>start, stop - start, MADV_FREE) == 0


cdef Location read(tuple fields) except *:
    return Location(base=fields[0], start=fields[1], size=fields[2], offset=fields[3])
