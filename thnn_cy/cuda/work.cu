// How threads find their work. The launch code defines INDEX as int where every size is below
// 2^30, so that the sum of two still fits, and otherwise as long long.
//
// A struct that a kernel takes holds nothing but idx fields, which the launch code lists in order.
// No thread waits for another, and no result depends on the order in which they run.

using idx = INDEX;
using u64 = unsigned long long;

// Asking for few resident blocks leaves a thread the registers to keep many loads in flight.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, sizeof(real) == 8 ? 2 : 3)
#define ROLLED _Pragma("unroll 1")
#define UNROLLED _Pragma("unroll")
#define FOR_EACH(i, count) \
    for (idx i = blockIdx.x * THREADS + threadIdx.x; i < (count); i += gridDim.x * THREADS)

// A thread serves one position in up to GROUP planes, which share its index arithmetic.
// Loads get a FOR_GROUP to themselves: a use in the same branch would wait for each in turn.
#define FOR_GROUP(p, count) UNROLLED for (int p = 0; p < GROUP; p++) if (p < (count))

__device__ inline idx least(idx a, idx b) { return a < b ? a : b; }

// A positive number. GPUs have no integer division, so 32-bit code multiplies by 2^shift / value.
struct Divisor {
    idx value, multiplier, shift;
    __device__ operator idx() const { return value; }
};

// For n >= 0.
__device__ inline idx divide(idx n, const Divisor &d)
{
    return sizeof(idx) == 4 ? (idx)((u64)(unsigned)n * (unsigned)d.multiplier >> d.shift) : n / d;
}

// Removes the last digit from n, and returns it.
__device__ inline idx take_digit(idx &n, const Divisor &base)
{
    const idx whole = n;
    n = divide(whole, base);
    return whole - n * base;
}
