"""What the parallel loop does about the habits of GNU OpenMP's runtime, libgomp.

Each section gives its reason and its gain, and workarounds.pxd has one more, for Cython. The gains
were measured on 16 Xeon cores with GCC 13, by taking out one workaround at a time. The small
convolution is 3x3 on 1x32x28x28. tests/system/test_workarounds.py checks that each one works.
"""

import os

from libc.stdlib cimport free, malloc
from posix.dlfcn cimport RTLD_LAZY, dlclose, dlopen, dlsym
from posix.unistd cimport pause

from cython.parallel cimport parallel

from .threads cimport default_threads

from .._quota import read


cdef extern from "<pthread.h>" nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #else
    static int omp_get_num_threads(void) { return 1; }
    #define omp_get_num_procs() 1
    #endif
    #if defined(_OPENMP) && !defined(__clang__)
    #define HAS_LIBGOMP 1
    #else
    #define HAS_LIBGOMP 0
    #endif
    #ifdef __linux__
    #include <link.h>
    #include <sys/syscall.h>
    #define is_main_thread() (syscall(SYS_gettid) == getpid())
    static int libgomp_or_us(struct dl_phdr_info *library, size_t size, void *unused)
    {
        if (strstr(library->dlpi_name, "/libgomp")) return 1;
        return strstr(library->dlpi_name, "/thnn_cy/_core/") ? -1 : 0;
    }
    #define libgomp_came_first() (dl_iterate_phdr(libgomp_or_us, NULL) > 0)
    static void move_off(int cpu)
    {
        cpu_set_t allowed, others;
        if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
        others = allowed;
        CPU_CLR(cpu, &others);
        if (!sched_setaffinity(0, sizeof others, &others)) /* It refuses an empty set. */
            sched_setaffinity(0, sizeof allowed, &allowed);
    }
    #else
    #define is_main_thread() 1
    #define libgomp_came_first() 0
    #define move_off(cpu)
    #define sched_getcpu() -1
    #endif
    #ifdef __x86_64__
    #define relax() __builtin_ia32_pause()
    #else
    #define relax()
    #endif
    static __thread int last_team = 1, times_too_large, workers_ended;
    #define this_thread() ((size_t)pthread_self())
    #define add(count, n) __atomic_add_fetch(count, n, __ATOMIC_RELAXED)
    #define peek(count) __atomic_load_n(count, __ATOMIC_RELAXED)
    #define take(flag) __atomic_exchange_n(flag, 0, __ATOMIC_RELAXED)
    """
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_create(pthread_t*, const void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_cancel(pthread_t)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, const void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int sched_getcpu()
    int sched_yield()
    int omp_get_num_procs()
    int omp_get_num_threads()
    bint HAS_LIBGOMP
    bint is_main_thread()
    bint libgomp_came_first()
    void move_off(int cpu)
    void relax()
    size_t this_thread()
    int add(int* count, int n)
    int peek(int* count)
    bint take(bint* flag)
    # Each thread has its own copy of these three.
    int last_team  # the size of its latest team
    int times_too_large  # how many teams in a row had more threads than their job needed
    bint workers_ended  # whether it had no workers when it forked


cdef extern from "<dlfcn.h>" nogil:
    ctypedef struct Dl_info:
        const char* dli_fname
    int dladdr(const void* address, Dl_info* info)
    int RTLD_NOLOAD


cdef void* symbol_in(const char* library, const char* name) noexcept nogil:
    """The symbol as a library sees it, or NULL if it has none or is not loaded."""
    cdef void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD)
    if not loaded:
        return NULL
    cdef void* symbol = dlsym(loaded, name)
    dlclose(loaded)
    return symbol


# Forks. A child inherits libgomp's list of the forking thread's workers but not the workers, and
# its first parallel loop, ours or PyTorch's, would wait for them forever. So they are ended just
# before the fork, and parent and child each start new ones when they need them.

ctypedef int (*Pause)(int kind) noexcept nogil

cdef enum:
    OMP_PAUSE_SOFT = 1
    PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and runs the same program.


cdef Pause find_pause() noexcept:
    """OpenMP 5.0's call that ends a thread's workers. Another package may load an older runtime."""
    cdef Dl_info runtime
    if not HAS_LIBGOMP or not dladdr(<void*>omp_get_num_threads, &runtime):
        return NULL
    return <Pause>symbol_in(runtime.dli_fname, "omp_pause_resource_all")


cdef bint was_forked():
    fields = read("/proc/self/stat").rpartition(")")[2].split()
    return bool(fields) and int(fields[6]) & PF_FORKNOEXEC


cdef Pause pause_runtime = find_pause()
# Nothing ended the workers if the fork came before our import. The main thread then works alone.
cdef bint lost_workers = HAS_LIBGOMP and libgomp_came_first() and was_forked()


cdef bint must_work_alone() noexcept nogil:
    return lost_workers and is_main_thread()


cdef void before_fork() noexcept nogil:
    global last_team, workers_ended
    workers_ended = pause_runtime and not must_work_alone() and not pause_runtime(OMP_PAUSE_SOFT)
    last_team = 1


cdef void in_child() noexcept nogil:
    global lost_workers, has_idlers
    lost_workers = not workers_ended
    has_idlers = False  # libgomp still counts them, so the child needs none of its own.


if HAS_LIBGOMP:
    pthread_atfork(before_fork, NULL, in_child)


# Starting threads. libgomp ends the process if it cannot start a thread, as under a cap on memory
# or on processes. So a team grows only as far as a trial succeeds.

cdef void* pass_gate(void* gate) noexcept nogil:
    pthread_mutex_lock(<pthread_mutex_t*>gate)
    pthread_mutex_unlock(<pthread_mutex_t*>gate)
    return NULL


cdef int startable_threads(int wanted) noexcept nogil:
    """How many more threads the system allows now, found by starting and ending them."""
    cdef pthread_t* trials = <pthread_t*>malloc(wanted * sizeof(pthread_t))
    cdef pthread_mutex_t gate
    cdef int i, started = 0
    if not trials:
        return 0
    pthread_mutex_init(&gate, NULL)
    pthread_mutex_lock(&gate)
    while started < wanted and not pthread_create(&trials[started], NULL, pass_gate, &gate):
        started += 1
    pthread_mutex_unlock(&gate)
    for i in range(started):
        pthread_join(trials[i], NULL)
    free(trials)
    return started


# Idle workers. They spin for milliseconds after every loop, which uses up a CPU quota and takes the
# cores that the caller's next BLAS call needs. libgomp has no call to change that, but it spins
# only briefly while it has more threads than there are CPUs. So it is given a team of that many,
# which sleeps for good. Workers that PyTorch shares are left to spin, since its short operators
# rely on finding them awake.
#
# Gain: a small call on two threads uses 0.1 ms of CPU time, not 6 ms. The small convolution and a
# 200x200 product of NumPy's take 0.2 ms in turn, not 8 to 14 ms. Waking the workers costs 7 us.

cdef int cpus = omp_get_num_procs()
cdef bint spins_long = HAS_LIBGOMP and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ)
cdef pthread_t first_idler
cdef bint has_idlers = False
cdef bint beside_pytorch = False


cdef bint pytorch_shares_runtime() noexcept nogil:
    return HAS_LIBGOMP and (
        symbol_in("libtorch_cpu.so", "omp_get_num_threads") == <void*>omp_get_num_threads
    )


cdef void* hold_idle_team(void* ready) noexcept nogil:
    cdef int size = cpus + 1
    if startable_threads(2 * size) == 2 * size:  # The idlers never take the last threads allowed.
        with parallel(num_threads=size):
            sched_yield()  # The compiler would drop an empty region.
    add(<int*>ready, 1)
    while True:
        pause()


cdef void shorten_spinning() noexcept nogil:
    global has_idlers, beside_pytorch
    cdef int ready = 0
    beside_pytorch = pytorch_shares_runtime()
    if not beside_pytorch and not pthread_create(&first_idler, NULL, hold_idle_team, &ready):
        while not peek(&ready):
            sched_yield()
        has_idlers = True


def spin_for_pytorch() -> None:
    """Ends the idle team if PyTorch has been loaded since it started, and shares the workers."""
    global beside_pytorch
    beside_pytorch = pytorch_shares_runtime()
    if beside_pytorch and take(&has_idlers):
        pthread_cancel(first_idler)


# Team sizes. libgomp ends the threads that a team leaves out, and a larger team has to start them
# again. So a team keeps its spare threads until waking them has cost about as much as that. PyTorch
# uses all of its threads every time.
#
# Gain: Tanh of 60,000 and of 600,000 elements take 70 us in turn, not 1,300 us.

cdef enum:
    PATIENCE = 32  # Starting a thread takes about this many times as long as waking one.


cdef int steady_size(int threads) noexcept nogil:
    global times_too_large
    times_too_large = times_too_large + 1 if threads < last_team else 0
    if beside_pytorch:
        return max(threads, default_threads())
    if times_too_large < PATIENCE:
        return max(threads, min(last_team, default_threads()))
    return threads


cdef Team plan_team(int threads) noexcept nogil:
    """The team for a job that can use that many threads. It may be larger or smaller."""
    global last_team
    if spins_long and take(&spins_long):
        shorten_spinning()
    cdef int size = 1 if must_work_alone() else steady_size(threads)
    if size > last_team:
        size = last_team + startable_threads(size - last_team)
    last_team = size
    return Team(caller=this_thread(), cpu=sched_getcpu(), size=size, finished=0)


# Placing workers. Linux wakes a worker on the caller's CPU whenever the others look busy, as they
# do while a BLAS's idle workers spin. The two threads would then take turns.
#
# Gain: on two cores, a loop of convolutions and NumPy's products takes 14% less time.

cdef void step_aside(const Team* team) noexcept nogil:
    """Moves a worker off the caller's CPU, by narrowing its affinity mask and restoring it."""
    if 0 <= team.cpu == sched_getcpu() and this_thread() != team.caller:
        move_off(team.cpu)


# The end of a loop. With spinning shortened, a thread that finishes a few microseconds early would
# sleep at libgomp's barrier, and have to be woken.
#
# Gain: the small convolution takes 87 us, not 95, on two cores, and 71 us, not 82, on 16.

cdef enum:
    SPINS = 1000  # of 20 to 50 nanoseconds each
    YIELDS = 20000


cdef void wait_a_moment(idx* waits) noexcept nogil:
    """One turn of a waiting loop, which spins at first and then gives way to other threads."""
    waits[0] += 1
    if waits[0] <= SPINS:
        relax()
    else:
        sched_yield()


cdef void leave_team(Team* team) noexcept nogil:
    """Keeps a thread awake until the team has finished.

    A worker waits for tens of microseconds. The caller waits for up to a few milliseconds, because
    if it slept it could wake on a worker's CPU.
    """
    cdef int size = omp_get_num_threads()
    cdef idx waits = 0, most = SPINS + (YIELDS if this_thread() == team.caller else 0)
    add(&team.finished, 1)
    while waits < most and peek(&team.finished) < size:
        wait_a_moment(&waits)
