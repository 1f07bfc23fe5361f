/* The types of thnn_cy's C API. Include thnn_cy.h, which adds the functions. */
#ifndef THNN_CY_TYPES_H
#define THNN_CY_TYPES_H

#include <stdint.h>

/* Changes whenever a struct below does. import_thnn_cy() refuses any other version. */
#define THNN_ABI_VERSION 1
#define THNN_CAPSULE_NAME "thnn_cy._core.capsule.api"

#define THNN_MAX_DIMS 64
#define THNN_MESSAGE_SIZE 512

/* In place of a size that the tensors already tell, or of a pooling stride. */
#define THNN_AUTO INT64_MIN

/* What every function returns. Unless it is THNN_OK, no tensor's data was written. */
enum {
    THNN_OK = 0,
    THNN_NEEDS_OUTPUT = 1, /* an output's data is NULL: its shape is now filled in */
    THNN_VALUE_ERROR = -1,
    THNN_INDEX_ERROR = -2,
    THNN_MEMORY_ERROR = -3,
    THNN_IMPORT_ERROR = -4 /* import_thnn_cy() has not succeeded */
};

enum {
    THNN_CONVOLUTION_AUTO = 0,
    THNN_CONVOLUTION_DIRECT = 1,
    THNN_CONVOLUTION_MM = 2,
    THNN_CONVOLUTION_VIRTUAL_MM = 3,
    THNN_CONVOLUTION_WINOGRAD = 4
};

/* All zeros is the default state. Calls that run at the same time need a state each. */
typedef struct {
    int threads;                     /* 0 for thnn_cy.get_num_threads() */
    int convolution;                 /* a THNN_CONVOLUTION_ value */
    char message[THNN_MESSAGE_SIZE]; /* why the last call did not return THNN_OK */
} THNNState;

/* A tensor is a view of the caller's memory: C order, no gaps, aligned to its element. */
#define THNN_TENSOR_OF(element)      \
    struct {                         \
        element *data;               \
        int ndim;                    \
        int64_t size[THNN_MAX_DIMS]; \
    }
typedef THNN_TENSOR_OF(float) THNN_FloatTensor;
typedef THNN_TENSOR_OF(double) THNN_DoubleTensor;
typedef THNN_TENSOR_OF(int64_t) THNN_IndexTensor;

/* The rest carries a call from thnn_cy.h's typed functions into the library. */

typedef THNN_TENSOR_OF(void) THNN_AnyTensor;

typedef union {
    const void *pointer;
    int64_t integer;
    double number;
} THNN_Argument;

typedef struct {
    int abi_version;
    /* Needs the GIL. Returns NULL, with an exception set, for a name that the library lacks. */
    const void *(*find)(const char *name);
    int (*call)(THNNState *state, const void *function, int is_double, const THNN_Argument *args);
} THNN_Api;

#endif
