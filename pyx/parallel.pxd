from .types cimport idx

# Does one piece of a job. `worker` is below the loop's thread count, and picks scratch memory.
ctypedef void (*Task)(const void* job, idx piece, int worker) noexcept nogil
ctypedef void (*Errand)(void* context) noexcept nogil

cdef bint with_crew(Errand errand, void* context, int threads) noexcept nogil
cdef void for_each(Task task, const void* job, idx pieces, int threads) noexcept nogil
