/* The instructions that fused elementwise expressions are made of. A truth value is 0 or 1. */
#ifndef THNN_EXPRESSION_H
#define THNN_EXPRESSION_H

#include "reorder/reorder.h"

/* Computes n >= `lanes` results from as many operands as it has. `to` overlaps none of them. */
typedef void (*BlockFunction)(real *to, const real *a, const real *b, const real *c, idx n);

typedef struct {
    const char *name;
    BlockFunction apply;
    int operands;
    int cycles; /* roughly, for 32 bytes */
} Opcode;

/* Copies a box of another type. box->to[0] is 1. */
typedef void (*BoxLoader)(real *to, const void *from, const BoxCopy *box);

typedef struct {
    int lanes;
    const Opcode *opcodes; /* The last has no name. */
    BoxLoader load_uint8, load_int32, load_int64, load_float, load_double;

    /* Stores truth values as bytes. box->from[0] is 1. */
    void (*store_truths)(uint8_t *to, const real *from, const BoxCopy *box);

    /* Sets n elements, and the rest of the last vector. */
    void (*fill)(real *to, real value, idx n);
} ExpressionKernels;

KERNEL_TABLE(ExpressionKernels, expression_kernels)

#endif
