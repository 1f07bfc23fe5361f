// What the kernels use of CUDA, for a host compiler. The threads run one after another.
#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __launch_bounds__(...)

static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

template <class To, class From> To bits_as(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline float half_to_float(unsigned short bits) { return bits_as<_Float16>(bits); }
inline unsigned short float_to_half(float x) { return bits_as<unsigned short>((_Float16)x); }
inline bool exceeds(float a, float b) { return a > b; }
inline double __longlong_as_double(long long bits) { return bits_as<double>(bits); }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class T> T exchange(T *at, T value)
{
    const T old = *at;
    *at = value;
    return old;
}

template <class T> T atomicAdd(T *at, T value) { return exchange<T>(at, *at + value); }
template <class T> T atomicOr(T *at, T value) { return exchange<T>(at, *at | value); }
template <class T> T atomicMax(T *at, T value) { return exchange(at, *at > value ? *at : value); }

struct Launch {
    long count;
    const char *const *arguments;
    const long *sizes;
    long blocks, threads;
    const long *order; // of all blocks * threads threads
};

// Returns false if the arguments do not have the sizes of the kernel's parameters.
template <class... Parameters> bool run(void (*kernel)(Parameters...), const Launch *launch)
{
    const long sizes[] = {sizeof(Parameters)...};
    if (launch->count != sizeof...(Parameters) || memcmp(sizes, launch->sizes, sizeof sizes))
        return false;
    struct Runner { // Braces, unlike a call, take their arguments from left to right.
        Runner(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    gridDim.x = launch->blocks;
    for (long i = 0; i < launch->blocks * launch->threads; i++) {
        blockIdx.x = launch->order[i] / launch->threads;
        threadIdx.x = launch->order[i] % launch->threads;
        const char *const *next = launch->arguments;
        Runner{kernel, *(const Parameters *)*next++...};
    }
    return true;
}

#define RUNNER(name) \
    extern "C" bool run_##name(const Launch *launch) { return run(name, launch); }
