/* What a sliding window holds of the input. */
#ifndef THNN_TAPS_H
#define THNN_TAPS_H

#include "kernels.h"
#include "window.h"

/* The taps of a window that lie inside the input: first, first + dilation, ... */
typedef struct {
    idx first, count;
} Taps;

static inline Taps taps_inside(const Axis *axis, idx output)
{
    const idx step = axis->dilation;
    Taps taps = {output * axis->stride - axis->pad, axis->kernel};
    if (taps.first < 0) {
        const idx skipped = step == 1 ? -taps.first : (step - 1 - taps.first) / step;
        taps.first += skipped * step;
        taps.count -= skipped;
    }
    const idx room = axis->size - taps.first;
    if ((taps.count - 1) * step >= room) taps.count = step == 1 ? room : (room + step - 1) / step;
    return taps;
}

#endif
