from .types cimport State, THNN_Argument, THNNState

cdef State open_call(const char* function, char* message) noexcept nogil
cdef void close_call(State* state) noexcept nogil
cdef int invoke(
    THNNState* settings, const void* function, int is_double, const THNN_Argument* given
) noexcept nogil
cdef int invoke_in_layouts(
    THNNState* settings, const void* function, int is_double, const THNN_Argument* given,
    int channels_last,
) noexcept nogil
