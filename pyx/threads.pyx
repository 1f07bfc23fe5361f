"""Decides how many threads a call may use."""

import operator
import os

from posix.unistd cimport pause

from cython.parallel cimport parallel

from .._quota import cpu_quota


cdef extern from "<pthread.h>" nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_threads() 1
    #define omp_get_proc_bind() 0
    #define omp_set_num_threads(count) (void)(count)
    #endif
    #if defined(_OPENMP) && !defined(__clang__)
    #define HAS_LIBGOMP 1
    #include <dlfcn.h>
    static int shares_runtime(const char *library)
    {
        void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
        if (!loaded) return 0;
        int same = dlsym(loaded, "omp_get_max_threads") == (void *)omp_get_max_threads;
        dlclose(loaded);
        return same;
    }
    #else
    #define HAS_LIBGOMP 0
    #define shares_runtime(library) 0
    #endif
    #ifdef __linux__
    static void avoid_cpu(size_t thread, int cpu)
    {
        cpu_set_t allowed;
        if (pthread_getaffinity_np((pthread_t)thread, sizeof allowed, &allowed)) return;
        CPU_CLR(cpu, &allowed);
        sched_setaffinity(0, sizeof allowed, &allowed); /* refuses an empty set */
    }
    #else
    #define avoid_cpu(thread, cpu)
    #define sched_getcpu() -1
    #endif
    #ifdef __x86_64__
    #define relax() __builtin_ia32_pause()
    #else
    #define relax()
    #endif
    static __thread int last_team = 1, times_too_large;
    #define this_thread() ((size_t)pthread_self())
    #define add(count, n) __atomic_add_fetch(count, n, __ATOMIC_RELAXED)
    #define peek(count) __atomic_load_n(count, __ATOMIC_RELAXED)
    #define take(flag) __atomic_exchange_n(flag, 0, __ATOMIC_RELAXED)
    """
    ctypedef struct pthread_t:
        pass
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_cancel(pthread_t)
    int omp_get_max_threads()
    int omp_get_num_threads()
    void omp_set_num_threads(int count)
    bint shares_runtime(const char* library)
    int omp_get_proc_bind()
    int pthread_join(pthread_t, void**)
    int last_team  # that the calling thread has started
    int times_too_large  # in a row
    int sched_getcpu()
    int sched_yield()
    void avoid_cpu(size_t thread, int cpu)
    size_t this_thread()
    int add(int* count, int n)
    int peek(int* count)
    void relax()
    bint take(bint* flag)
    bint HAS_OPENMP
    bint HAS_LIBGOMP


cdef enum:
    SPINS = 1000  # of 20 to 50 nanoseconds each
    HEAD_START = 12  # spins
    YIELDS = 20000


cdef const char* PYTORCH = "libtorch_cpu.so"

cdef int configured = 0  # by set_num_threads
cdef int openmp_default = omp_get_max_threads()  # OMP_NUM_THREADS, or else the affinity mask
cdef int quota = (None if os.environ.get("OMP_NUM_THREADS") else cpu_quota()) or MAX_THREADS
cdef int ceiling = MAX_THREADS if HAS_OPENMP else 1
cdef bint spins_long = HAS_LIBGOMP and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ)
cdef pthread_t idler
cdef bint has_idler = False
cdef bint beside_pytorch = False  # which shares our workers


cdef enum:
    PATIENCE = 32  # Starting a thread takes about this many times as long as waking one.


cdef int usable_threads(int wanted) noexcept nogil:
    return min(wanted, ceiling)


cdef int default_threads() noexcept nogil:
    """OpenMP's count belongs to the calling thread. threadpoolctl sets a limit by changing it."""
    cdef int openmp = omp_get_max_threads()
    if not configured:
        return usable_threads(min(openmp, quota))
    return usable_threads(configured if openmp == openmp_default else min(openmp, configured))


cdef void after_fork() noexcept nogil:
    """libgomp waits forever for the workers that a forked child did not inherit."""
    global ceiling, has_idler
    ceiling = 1
    has_idler = False


cdef void* hold_idle_team(void* unused) noexcept nogil:
    with parallel(num_threads=2):
        sched_yield()  # The compiler would drop an empty region.
    while True:
        pause()


cdef void shorten_spinning() noexcept nogil:
    """Makes libgomp's idle workers sleep, unless the user has chosen a wait policy.

    They otherwise spin for milliseconds after every loop, on the cores that the caller's next
    BLAS call needs, which slows a loop of both by up to 15 times. libgomp has no call to change
    that, but it spins only briefly once it has more threads than CPUs. So it is given one
    more, which sleeps for good.

    Workers that PyTorch shares are left alone: its short operators rely on finding them awake.
    """
    global has_idler, beside_pytorch
    if spins_long and take(&spins_long):
        beside_pytorch = shares_runtime(PYTORCH)
        has_idler = not beside_pytorch and not pthread_create(&idler, NULL, hold_idle_team, NULL)


def spin_for_pytorch() -> None:
    """Undoes `shorten_spinning` if PyTorch has been loaded since, and shares the workers."""
    global beside_pytorch
    beside_pytorch = shares_runtime(PYTORCH)
    if beside_pytorch and take(&has_idler):
        pthread_cancel(idler)


cdef void* wait_for_zero(void* flag) noexcept nogil:
    while peek(<int*>flag):
        sched_yield()
    return NULL


cdef int startable_threads(int wanted) noexcept nogil:
    """How many more threads the system allows now, found by starting and ending them."""
    cdef pthread_t trials[MAX_THREADS + 1]
    cdef int i, started = 0, waiting = 1
    while started < wanted and not pthread_create(&trials[started], NULL, wait_for_zero, &waiting):
        started += 1
    add(&waiting, -1)
    for i in range(started):
        pthread_join(trials[i], NULL)
    return started


cdef int team_for(int threads) noexcept nogil:
    """libgomp ends the threads that a team leaves out, and a larger team has to start them again.

    So a team keeps its spare threads until waking them has cost about as much as that. PyTorch
    uses all of its threads every time.
    """
    global times_too_large
    times_too_large = times_too_large + 1 if threads < last_team else 0
    if beside_pytorch:
        return max(threads, default_threads())
    if times_too_large < PATIENCE:
        return max(threads, min(last_team, default_threads()))
    return threads


cdef Caller before_team(int threads) noexcept nogil:
    """The team may have more threads than were asked for, or fewer.

    OpenMP ends the process if it cannot start a thread, as under a cap on memory. So a team grows
    only as far as a trial succeeds.
    """
    global last_team
    cdef int team = team_for(threads), idlers = 2 * spins_long
    if team > last_team:
        team = last_team + max(startable_threads(team - last_team + idlers) - idlers, 0)
    last_team = team
    if team > 1:
        shorten_spinning()
    return Caller(thread=this_thread(), cpu=sched_getcpu(), team=team, finished=0)


cdef void step_aside(const Caller* caller) noexcept nogil:
    """Keeps a worker off the caller's CPU from now on, if it has woken there.

    Linux wakes it there whenever the other CPUs look busy, as they do while a BLAS's idle workers
    spin. The two threads then take turns, at half the speed.
    """
    if (0 <= caller.cpu == sched_getcpu() and this_thread() != caller.thread
            and not omp_get_proc_bind()):
        avoid_cpu(caller.thread, caller.cpu)


cdef void leave_team(Caller* caller) noexcept nogil:
    """Keeps a thread awake until the team has finished.

    A worker waits for tens of microseconds, since waking it would add several to a short loop. The
    caller waits for up to a few milliseconds. If it slept, it could wake on a worker's CPU, which a
    BLAS's worker may want as well.
    """
    cdef int turn, team = omp_get_num_threads()
    cdef bint is_caller = this_thread() == caller.thread
    add(&caller.finished, 1)
    for turn in range(SPINS + (YIELDS if is_caller else 0)):
        if peek(&caller.finished) >= team:
            break
        if turn < SPINS:
            relax()
        else:
            sched_yield()
    # The last to reach libgomp's barrier makes a system call, for which a worker has the time.
    for _ in range(0 if is_caller else HEAD_START):
        relax()


def get_num_threads() -> int:
    """The most threads that a call from this thread uses, within any limit of threadpoolctl's."""
    return default_threads()


def set_num_threads(count: object) -> None:
    """Sets the most threads that one call uses, for the whole process. Results do not change."""
    global configured
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: count is {count}, expected 1 to {MAX_THREADS}")
    configured = count


def swap_openmp_threads(int count) -> int:
    """Sets the calling thread's count in our OpenMP runtime, and returns what it was."""
    before = omp_get_max_threads()
    omp_set_num_threads(count)
    return before


pthread_atfork(NULL, NULL, after_fork)
