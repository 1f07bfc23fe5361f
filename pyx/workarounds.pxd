from .types cimport idx


# Cython's prange makes its counter firstprivate only to quiet a warning. GCC answers that with a
# barrier at the loop's start, where the caller would sleep until its workers had woken. This macro
# removes the clause from the module that cimports this file.
#
# Gain: Tanh of 60,000 elements takes 23 us, not 30, on two cores whose worker has gone to sleep.
cdef extern from *:
    """
    #define firstprivate(counter)
    """


# The threads of one parallel loop.
cdef struct Team:
    size_t caller  # the thread that starts the loop
    int cpu  # where the caller runs
    int size  # the threads to ask for. OpenMP may give fewer, as it does inside another team
    int finished  # how many of them have no work left


cdef Team plan_team(int threads) noexcept nogil
cdef void step_aside(const Team* team) noexcept nogil
cdef void leave_team(Team* team) noexcept nogil
cdef void wait_a_moment(idx* waits) noexcept nogil
