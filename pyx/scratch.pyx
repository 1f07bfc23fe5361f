"""Memory that lasts for one call, or for the life of a kept plan.

A call carves its pieces out of a chain of blocks. One block is kept for the next call, because
fresh pages cost more to touch than a convolution spends on them.

Under AddressSanitizer each piece is a block of its own and none is kept, so that an overrun shows.
"""

from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

from .errors cimport fail
from .types cimport IDX_MAX, THNN_MEMORY_ERROR, round_up, times


cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #define exchange(slot, value) __atomic_exchange_n(slot, value, __ATOMIC_ACQ_REL)
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, bytes) madvise(start, bytes, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, bytes)
    #endif
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    #define malloc_trim(pad)
    #endif
    """
    void* exchange(void** slot, void* value)
    void prefer_huge_pages(void* start, size_t bytes)
    void malloc_trim(size_t pad)


cdef enum:
    LINE = 64
    HUGE_PAGE = 2 << 20
    SMALLEST_BLOCK = 64 << 10
    # Workers' blocks that lie closer than this slow each other on Zen 3, probably by prefetching.
    PREFETCH_REACH = 128 << 10
    # The block that is kept may have this size, and more for each thread after the first. A wide
    # convolution needs up to 10 MB a thread, and takes twice as long if it gets fresh pages.
    LARGEST_KEPT = 64 << 20
    KEPT_PER_THREAD = 12 << 20


# Lies in the first LINE bytes of the memory that it describes.
cdef struct Block:
    Block* previous
    idx size
    idx used


cdef void* kept = NULL


cdef Block* new_block(idx size, bint exact) noexcept nogil:
    cdef void* memory = NULL
    cdef bint huge = size > (HUGE_PAGE if exact else HUGE_PAGE // 4) and not SANITIZED
    if not exact:
        size = round_up(size, HUGE_PAGE if huge else SMALLEST_BLOCK)
    if posix_memalign(&memory, HUGE_PAGE if huge else LINE, size):
        return NULL
    if huge:
        prefer_huge_pages(memory, size)
    (<Block*>memory)[0] = Block(previous=NULL, size=size, used=LINE)
    return <Block*>memory


def advise_huge_pages(address: int, size: int) -> None:
    """Asks for huge pages in another library's fresh array, which then has far fewer faults."""
    cdef idx start = round_up(address, HUGE_PAGE), stop = (address + size) // HUGE_PAGE * HUGE_PAGE
    if start < stop:
        prefer_huge_pages(<void*>start, stop - start)


def trim_heap() -> None:
    """Gives the system the free pages between the heap's blocks, which glibc would keep."""
    with nogil:
        malloc_trim(0)


cdef void* scratch(State* state, idx count, idx itemsize) noexcept nogil:
    """Room for `count` items, aligned to 64 bytes and holding anything. Not for worker threads.

    Returns NULL if the call has failed, here or earlier.
    """
    if state.status:
        return NULL
    if not state.scratch and not state.lasting:
        state.scratch = exchange(&kept, NULL)
    cdef Block* block = <Block*>state.scratch
    cdef idx size = round_up(min(times(count, itemsize), IDX_MAX // 2), LINE)
    if not block or block.size - block.used < size:
        block = new_block(LINE + size, SANITIZED or state.lasting)
        if not block:
            fail(state, THNN_MEMORY_ERROR, "cannot allocate %lld bytes of scratch memory", size)
            return NULL
        block.previous = <Block*>state.scratch
        state.scratch = block
    block.used += size
    return <char*>block + block.used - size


cdef void release_scratch(State* state) noexcept nogil:
    cdef Block* block = <Block*>state.scratch
    cdef Block* previous
    cdef idx needed = 0, limit = LARGEST_KEPT + <idx>KEPT_PER_THREAD * (state.threads - 1)
    if not block:
        return
    if SANITIZED or state.lasting:
        limit = 0
    if block.previous or block.size > limit:
        while block:
            needed += block.used
            previous = block.previous
            free(block)
            block = previous
        block = new_block(needed, False) if needed <= limit else NULL
    if block:
        block.used = LINE
        free(exchange(&kept, block))
    state.scratch = NULL


cdef idx append(idx* size, Gaps* gaps, idx count, idx itemsize) noexcept nogil:
    """A size that overflows stays too large for `take_workspace`, which refuses it."""
    cdef idx start = size[0]
    size[0] = round_up(min(start + min(times(count, itemsize), IDX_MAX // 4), IDX_MAX // 2), LINE)
    if SANITIZED and gaps.count < MOST_PIECES:
        gaps.starts[gaps.count] = size[0]
        gaps.count += 1
        size[0] += LINE
    return start


cdef idx reserve(Workspace* workspace, idx count, idx itemsize) noexcept nogil:
    """Adds room for `count` items to the shared block, and returns its offset in bytes.

    The room is aligned to 64 bytes.
    """
    if not workspace.bytes:
        workspace.own_bytes = workspace.workers = 0
        workspace.gaps.count = workspace.own_gaps.count = 0
    return append(&workspace.bytes, &workspace.gaps, count, itemsize)


cdef idx reserve_own(Workspace* workspace, int workers, idx count, idx itemsize) noexcept nogil:
    """The same in the own block of each of so many workers."""
    if not workers_of(workspace):
        workspace.header = reserve(workspace, 1, sizeof(WorkerMemory))
    workspace.workers = max(workspace.workers, workers)
    return append(&workspace.own_bytes, &workspace.own_gaps, count, itemsize)


cdef idx worker_step(const Workspace* workspace) noexcept nogil:
    """How far apart the workers' own blocks should be at least."""
    if workers_of(workspace) < 2:
        return workspace.own_bytes * workers_of(workspace)
    return workspace.own_bytes + min(workspace.own_bytes, <idx>PREFETCH_REACH)


cdef char* take_workspace(State* state, const Workspace* workspace) noexcept nogil:
    """The shared block for one run of a plan, from the call's scratch. NULL if the call failed."""
    cdef WorkerMemory own = WorkerMemory(first=NULL, step=worker_step(workspace))
    cdef char* shared = <char*>scratch(state, workspace.bytes, 1)
    if own.step:
        own.first = <char*>scratch(state, workspace.workers, own.step)
    if state.status:
        return NULL
    set_up(workspace, shared, own)
    return shared


cdef void poison_gaps(char* block, const Gaps* gaps) noexcept nogil:
    cdef int i
    for i in range(gaps.count):
        poison(block + gaps.starts[i], LINE)


cdef void set_up(const Workspace* workspace, char* shared, WorkerMemory own) noexcept nogil:
    """Makes these blocks ready for a run, which is then given `shared`."""
    cdef int worker
    if workers_of(workspace):
        (<WorkerMemory*>(shared + workspace.header))[0] = own
    if SANITIZED and workspace.bytes:
        poison_gaps(shared, &workspace.gaps)
        for worker in range(workspace.workers):
            poison_gaps(own.first + worker * own.step, &workspace.own_gaps)
