from .types cimport State, idx


cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #define SANITIZED 1
    #else
    #define SANITIZED 0
    #define ASAN_POISON_MEMORY_REGION(start, bytes) (void)(start)
    #define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (void)(start)
    #endif
    """
    bint SANITIZED
    void poison "ASAN_POISON_MEMORY_REGION"(void* start, size_t bytes)
    void unpoison "ASAN_UNPOISON_MEMORY_REGION"(void* start, size_t bytes)


cdef enum:
    MOST_PIECES = 64


# The memory that a plan needs while it runs, as offsets into one block. Start it with bytes = 0.
cdef struct Workspace:
    idx bytes
    int pieces
    idx ends[MOST_PIECES]  # Under AddressSanitizer, a poisoned gap follows each piece.


cdef void* scratch(State* state, idx count, idx itemsize) noexcept nogil
cdef void release_scratch(State* state) noexcept nogil
cdef idx reserve(Workspace* workspace, idx count, idx itemsize) noexcept nogil
cdef char* take_workspace(State* state, const Workspace* workspace) noexcept nogil
cdef void poison_gaps(char* memory, const Workspace* workspace) noexcept nogil
