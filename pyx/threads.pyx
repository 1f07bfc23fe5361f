"""Decides how many threads a call may use."""

import operator
import os

from .._quota import cpu_quota


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_set_num_threads(count) (void)(count)
    #endif
    """
    bint HAS_OPENMP
    int omp_get_max_threads()
    void omp_set_num_threads(int count)


cdef int configured = 0  # by set_num_threads
cdef int openmp_default = omp_get_max_threads()  # OMP_NUM_THREADS, or else the affinity mask
cdef int quota = (None if os.environ.get("OMP_NUM_THREADS") else cpu_quota()) or MAX_THREADS


cdef int usable_threads(int wanted) noexcept nogil:
    return min(wanted, MAX_THREADS) if HAS_OPENMP else 1


cdef int default_threads() noexcept nogil:
    """OpenMP's count belongs to the calling thread. threadpoolctl sets a limit by changing it."""
    cdef int openmp = omp_get_max_threads()
    if not configured:
        return usable_threads(min(openmp, quota))
    return usable_threads(configured if openmp == openmp_default else min(openmp, configured))


def get_num_threads() -> int:
    """The most threads that a call from this thread uses, within any limit of threadpoolctl's."""
    return default_threads()


def set_num_threads(count: object) -> None:
    """Sets the most threads that one call uses, for the whole process. Results do not change."""
    global configured
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: count is {count}, expected 1 to {MAX_THREADS}")
    configured = count


def swap_openmp_threads(int count) -> int:
    """Sets the calling thread's count in our OpenMP runtime, and returns what it was."""
    before = omp_get_max_threads()
    omp_set_num_threads(count)
    return before
