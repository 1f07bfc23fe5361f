/* What a helper's header needs: the element type, and a table of kernels per instruction set.
 *
 * Helper NAME declares a struct of function pointers and KERNEL_TABLE in NAME.h, and fills the
 * struct with KERNELS in NAME.c. setup.py compiles NAME.c once per dtype and instruction set. */
#ifndef THNN_KERNELS_H
#define THNN_KERNELS_H

#include <stdint.h>

#ifdef THNN_DOUBLE
typedef double real;
#else
typedef float real;
#endif
typedef int64_t idx;

#define THNN_JOIN_(a, b) a##_##b
#define THNN_JOIN(a, b) THNN_JOIN_(a, b)

/* In the order of thnn_cy._core.isa.NAMES. setup.py defines THNN_AVX_KERNELS if it builds them. */
#ifdef THNN_AVX_KERNELS
#define THNN_VARIANTS(prefix, name) prefix name##_baseline, prefix name##_avx2, prefix name##_avx512
#else
#define THNN_VARIANTS(prefix, name) prefix name##_baseline
#endif

/* Declares `const Table *name(int isa)`. */
#define KERNEL_TABLE(Table, name)                                    \
    extern const Table THNN_VARIANTS(, name);                        \
    static inline const Table *name(int isa)                         \
    {                                                                \
        static const Table *const tables[] = {THNN_VARIANTS(&, name)}; \
        return tables[isa];                                          \
    }

#define KERNELS(Table, name) const Table THNN_JOIN(name, THNN_ISA)

#endif
