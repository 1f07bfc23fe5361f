/* The grid sampler's *quick* gather, for bilinear or nearest points in an image of few planes.
 *
 * So few planes do not repay a table of windows. These kernels keep three numbers for a point, and
 * place the points at an edge like all others, with no second look. */
#include "sample/sampler_gather.h"
#include "sample/sampler_index.h"

/* The most planes that the tasks take, or 0 for a task that does not exist. A quad of float64 is
 * too short to be worth its code. */
enum {
    QUICK_PLANES = 8,
    QUICK_QUAD = sizeof(real) == 4 ? 4 : 0,
    QUICK_WORD = sizeof(real) == 4 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 4 : 0,
};

typedef enum {
    QUICK_PLANAR,   /* the output of a planar image of up to QUICK_PLANES */
    QUICK_SLOPES,   /* its bilinear gradient of the grid, with a fill of 0 */
    QUICK_PACKED,   /* the bilinear, planar output of packs of one quad, which lie `area` apart */
    QUICK_CHANNELS, /* the dense output of a channels-last image of up to QUICK_QUAD planes */
    QUICK_BYTES,    /* the same in bytes, of which it reads QUICK_WORD for a window's column */
} QuickTask;

/* `rows` runs of a Gather's `count` points, which start `pitch` points apart. A run has TABLE_STEP
 * points or more. */
typedef struct {
    const real *grid;
    void *values; /* the output or its gradient. If it is planar, its planes lie `points` apart. */
    real *grad_grid;
    idx points, rows, pitch;
} QuickTile;

typedef struct {
    /* The image is not huge, and has two rows and two columns or more. Returns how many points of
     * each row are final. It falls short if a result is not finite, or if a point would have to be
     * deferred. With a table, the others are then to be done again, or for a task that is not
     * channels-last, repaired. */
    idx (*gather)(QuickTask, const QuickTile *, const Gather *, const Indexing *);
} QuickKernels;

KERNEL_TABLE(QuickKernels, quick_kernels)
