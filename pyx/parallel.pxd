from .types cimport idx

# Does one piece of a job. `worker` is below the loop's thread count, and picks scratch memory.
ctypedef void (*Task)(const void* job, idx piece, int worker) noexcept nogil

cdef void for_each(Task task, const void* job, idx pieces, int threads) noexcept nogil
