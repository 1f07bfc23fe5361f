from .types cimport State


cdef enum:
    MAX_THREADS = 512


cdef int default_threads() noexcept nogil
cdef int usable_threads(int wanted) noexcept nogil


cdef inline int threads_for(const State* state, double cycles) noexcept nogil:
    """The threads to use on a job of about that many CPU cycles.

    Waking a thread takes several microseconds, so each gets at least 30,000 cycles of work. A kept
    plan runs in a crew, whose threads are awake.
    """
    return <int>max(1.0, min(<double>state.threads, cycles / (6000 if state.lasting else 30000)))
