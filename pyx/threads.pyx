"""Decides how many threads a call may use."""

import operator
import os

from posix.unistd cimport pause

from cython.parallel cimport parallel

from .._quota import cpu_quota


cdef extern from "<pthread.h>" nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #endif
    #if defined(_OPENMP) && !defined(__clang__)
    #define HAS_LIBGOMP 1
    #else
    #define HAS_LIBGOMP 0
    #endif
    #define take(flag) __atomic_exchange_n(flag, 0, __ATOMIC_RELAXED)
    """
    ctypedef struct pthread_t:
        pass
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int omp_get_max_threads()
    int sched_yield()
    bint take(bint* flag)
    bint HAS_OPENMP
    bint HAS_LIBGOMP


cdef int configured = 1
cdef int ceiling = MAX_THREADS if HAS_OPENMP else 1
cdef bint spins_long = HAS_LIBGOMP and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ)


cdef int usable_threads(int wanted) noexcept nogil:
    return min(wanted, ceiling)


cdef int default_threads() noexcept nogil:
    return usable_threads(configured)


cdef void after_fork() noexcept nogil:
    """libgomp waits forever for the workers that a forked child did not inherit."""
    global ceiling
    ceiling = 1


cdef void* hold_idle_team(void* unused) noexcept nogil:
    with parallel(num_threads=2):
        sched_yield()  # The compiler would drop an empty region.
    while True:
        pause()


cdef void shorten_spinning() noexcept nogil:
    """Makes libgomp's idle workers sleep, unless the user has chosen a wait policy.

    They otherwise spin for milliseconds after every loop, on the cores that the caller's next
    BLAS call needs, which slows a loop of both by up to 15 times. libgomp has no call to change
    that, but it spins only briefly once it has more threads than CPUs. So it is given one
    more, which sleeps for good.
    """
    cdef pthread_t thread
    if spins_long and take(&spins_long):
        pthread_create(&thread, NULL, hold_idle_team, NULL)


def get_num_threads() -> int:
    """The most threads that one call uses."""
    return default_threads()


def set_num_threads(count: object) -> None:
    """Sets the most threads that one call uses, for the whole process. Results do not change."""
    global configured
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: count is {count}, expected 1 to {MAX_THREADS}")
    configured = count


pthread_atfork(NULL, NULL, after_fork)
# OpenMP's own default follows OMP_NUM_THREADS, or else the affinity mask.
configured = omp_get_max_threads()
if not os.environ.get("OMP_NUM_THREADS"):
    configured = min(configured, cpu_quota() or configured)
