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


# Under AddressSanitizer, a poisoned gap follows each piece of a workspace.
cdef struct Gaps:
    int count
    idx starts[MOST_PIECES]


# The memory that a plan needs while it runs, as offsets. Start it with bytes = 0.
#
# All workers share one block, and each has another of its own. A worker's buffers lie together
# because the processor prefetches beyond a buffer's end. If that were another worker's memory, the
# two cores would keep taking its cache lines from each other.
cdef struct Workspace:
    idx bytes, own_bytes
    int workers  # how many have a block of their own
    idx header  # where the shared block holds their WorkerMemory
    Gaps gaps, own_gaps


# Worker i's own block starts at first + i * step.
cdef struct WorkerMemory:
    char* first
    idx step


cdef void* scratch(State* state, idx count, idx itemsize) noexcept nogil
cdef void release_scratch(State* state) noexcept nogil
cdef idx reserve(Workspace* workspace, idx count, idx itemsize) noexcept nogil
cdef idx reserve_own(Workspace* workspace, int workers, idx count, idx itemsize) noexcept nogil
cdef idx worker_step(const Workspace* workspace) noexcept nogil
cdef char* take_workspace(State* state, const Workspace* workspace) noexcept nogil
cdef void set_up(const Workspace* workspace, char* shared, WorkerMemory own) noexcept nogil


cdef inline int workers_of(const Workspace* workspace) noexcept nogil:
    return workspace.workers if workspace.bytes else 0


cdef inline WorkerMemory worker_memory(const Workspace* workspace, char* shared) noexcept nogil:
    if not workers_of(workspace):
        return WorkerMemory(first=NULL, step=0)
    return (<WorkerMemory*>(shared + workspace.header))[0]
