// The real types. The launch code defines REAL as Half, float or double.

struct Half {
    unsigned short bits;
};

#ifdef __CUDACC__
// Written in PTX, so that compiling needs no header from the CUDA toolkit.
__device__ inline float half_to_float(unsigned short bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_half(float value)
{
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// CuPy compiles with -ftz=true, under which a > b takes denormal numbers for zero.
__device__ inline bool exceeds(float a, float b)
{
    unsigned mask;
    asm("set.gt.u32.f32 %0, %1, %2;" : "=r"(mask) : "f"(a), "f"(b));
    return mask;
}
#endif

__device__ inline bool exceeds(double a, double b) { return a > b; }

__device__ inline float widen(Half value) { return half_to_float(value.bits); }
__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }

__device__ inline void store(Half &to, float value) { to.bits = float_to_half(value); }
__device__ inline void store(float &to, float value) { to = value; }
__device__ inline void store(double &to, double value) { to = value; }

using real = REAL;
using accreal = decltype(widen(real()));

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000); }
