from .types cimport State


cdef enum:
    MAX_THREADS = 512


# The thread that starts a team, and where it runs.
cdef struct Caller:
    size_t thread
    int cpu
    int team  # the threads to ask for. OpenMP may give fewer, as it does inside another team
    int finished  # how many of them have no work left


cdef int default_threads() noexcept nogil
cdef int usable_threads(int wanted) noexcept nogil
cdef Caller before_team(int threads) noexcept nogil
cdef void leave_team(Caller* caller) noexcept nogil
cdef void step_aside(const Caller* caller) noexcept nogil


cdef inline int threads_for(const State* state, double cycles) noexcept nogil:
    """The threads to use on a job of about that many CPU cycles.

    Waking a thread takes several microseconds, so each gets at least 30,000 cycles of work.
    """
    return <int>max(1.0, min(<double>state.threads, cycles / 30000))
