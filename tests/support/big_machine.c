/* Preloaded, this shows libgomp a machine of 8 CPUs on which every thread runs on CPU 0. It also
 * records the calls that pyx/workarounds.pyx makes to the scheduler. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread int yields;
static int moves;

int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *set)
{
    (void)thread;
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < 8; cpu++) CPU_SET_S(cpu, size, set);
    return 0;
}

/* A worker asks this first, so the pause makes it late for every loop. */
int sched_getcpu(void)
{
    if (syscall(SYS_gettid) != getpid()) usleep(2000);
    return 0;
}

int sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *set)
{
    if (!CPU_ISSET_S(0, size, set)) __atomic_add_fetch(&moves, 1, __ATOMIC_RELAXED);
    return syscall(SYS_sched_setaffinity, thread, size, set);
}

int sched_yield(void)
{
    yields++;
    return syscall(SYS_sched_yield);
}

int moves_off_cpu_0(void) { return moves; }
int yields_of_this_thread(void) { return yields; }
