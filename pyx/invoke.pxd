from .types cimport THNN_Argument, THNNState

cdef int invoke(
    THNNState* settings, const void* function, int is_double, const THNN_Argument* given
) noexcept nogil
