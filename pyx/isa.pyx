"""Picks the instruction set."""

import os


cdef extern from *:
    """
    #ifdef THNN_AVX_KERNELS
    #define HAS(feature) __builtin_cpu_supports(feature)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
    #define IS_INTEL __builtin_cpu_is("intel")
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #define IS_INTEL 0
    #endif
    #ifndef THNN_EMULATE_AVX512
    #define THNN_EMULATE_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512
    bint IS_INTEL
    bint THNN_EMULATE_AVX512


NAMES = ("baseline", "avx2", "avx512")
FASTEST = NAMES[2 if HAS_AVX512 and not THNN_EMULATE_AVX512 else 1 if HAS_AVX2 else 0]
AVAILABLE = NAMES if THNN_EMULATE_AVX512 and HAS_AVX2 else NAMES[:NAMES.index(FASTEST) + 1]

cdef int chosen


cdef int current_isa() noexcept nogil:
    return chosen


cdef bint is_intel_avx512(int isa) noexcept nogil:
    """Intel's cores load such vectors slowly, most of all from L3.

    The answer may steer only choices that change no bit of a result.
    """
    return isa == 2 and IS_INTEL


def get_isa() -> str:
    """The instruction set in use: "baseline" (SSE2 or NEON), "avx2" or "avx512"."""
    return NAMES[chosen]


def set_isa(name: str) -> None:
    global chosen
    if name not in AVAILABLE:
        raise ValueError(f"THNN_CY_ISA is {name!r}, but this CPU runs {', '.join(AVAILABLE)}")
    chosen = NAMES.index(name)


set_isa(os.environ.get("THNN_CY_ISA") or FASTEST)
