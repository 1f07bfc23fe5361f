// 3-D max pooling. An index is the position t*H*W + h*W + w in a plane.

struct Axis {
    Divisor size, out, stride, dilation;
    idx pad, span;
};

struct Pooling {
    Axis t, h, w;
    Divisor out_volume;
    idx volume, planes, groups;
};

// What the check of the indices finds. It starts as zeros.
struct Findings {
    u64 from_end; // how far the first index that is out of range lies from the array's end
    u64 stray;    // whether an index lies in its plane but outside its window
};

struct Range {
    idx first, stop;
    __device__ bool empty() const { return first >= stop; }
};

// The positions of window o that lie in the input, to be taken `dilation` apart.
__device__ inline Range taps_of(const Axis &a, idx o)
{
    const idx start = o * a.stride - a.pad;
    const idx skipped = start < 0 ? divide(a.dilation - 1 - start, a.dilation) : 0;
    return {start + skipped * a.dilation, least(start + a.span, a.size)};
}

// The windows whose span holds position i.
__device__ inline Range windows_over(const Axis &a, idx i)
{
    const idx beyond = i + a.pad - a.span;
    return {beyond < 0 ? 0 : divide(beyond, a.stride) + 1,
            least(divide(i + a.pad, a.stride) + 1, a.out)};
}

__device__ inline bool is_tap(const Axis &a, idx o, idx i)
{
    idx offset = i + a.pad - o * a.stride;
    return offset >= 0 && offset < a.span && take_digit(offset, a.dilation) == 0;
}

// A thread's position, and the planes in which it serves it.
struct Site {
    idx t, h, w, position, plane, count;
};

__device__ inline Site site_of(idx i, const Divisor &depth, const Divisor &height,
                               const Divisor &width, idx planes)
{
    const idx w = take_digit(i, width), h = take_digit(i, height), t = take_digit(i, depth);
    return {t, h, w, (t * height + h) * width + w, i * GROUP, planes - i * GROUP};
}

struct Window {
    Range t, h, w;
    __device__ Window(const Pooling &g, const Site &s)
        : t(taps_of(g.t, s.t)), h(taps_of(g.h, s.h)), w(taps_of(g.w, s.w)) {}
    __device__ bool empty() const { return t.empty() || h.empty() || w.empty(); }
};

// The first of equal maxima wins, or the last NaN. `indices` may be null.
KERNEL pool(const Pooling g, const real *__restrict__ input, real *__restrict__ output,
            long long *__restrict__ indices)
{
    FOR_EACH(i, g.groups * g.out_volume) {
        const Site s = site_of(i, g.t.out, g.h.out, g.w.out, g.planes);
        const Window taps(g, s);
        const idx first =
            taps.empty() ? -1 : (taps.t.first * g.h.size + taps.h.first) * g.w.size + taps.w.first;
        accreal best[GROUP];
        idx where[GROUP];
        FOR_GROUP(p, GROUP) best[p] = (accreal)-infinity(), where[p] = first;
        for (idx t = taps.t.first; t < taps.t.stop; t += g.t.dilation)
            for (idx h = taps.h.first; h < taps.h.stop; h += g.h.dilation)
                for (idx w = taps.w.first; w < taps.w.stop; w += g.w.dilation) {
                    const idx at = (t * g.h.size + h) * g.w.size + w;
                    real loaded[GROUP] = {};
                    FOR_GROUP(p, s.count) loaded[p] = input[(s.plane + p) * g.volume + at];
                    FOR_GROUP(p, GROUP) {
                        const accreal value = widen(loaded[p]);
                        if (exceeds(value, best[p]) || value != value)
                            best[p] = value, where[p] = at;
                    }
                }
        FOR_GROUP(p, s.count) {
            const idx to = (s.plane + p) * g.out_volume + s.position;
            store(output[to], best[p]);
            if (indices) indices[to] = where[p];
        }
    }
}

// Only a window that holds nothing but padding may have the index -1.
KERNEL pool_check(const Pooling g, const long long *__restrict__ indices, Findings *findings)
{
    FOR_EACH(i, g.groups * g.out_volume) {
        const Site s = site_of(i, g.t.out, g.h.out, g.w.out, g.planes);
        const idx lowest = Window(g, s).empty() ? -1 : 0;
        const idx from = s.plane * g.out_volume + s.position;
        long long index[GROUP] = {};
        FOR_GROUP(p, s.count) index[p] = indices[from + p * g.out_volume];
        FOR_GROUP(p, s.count) {
            if (index[p] < lowest || index[p] >= g.volume) {
                atomicMax(&findings->from_end, (u64)((g.planes - p) * g.out_volume - from));
            } else if (index[p] >= 0) {
                idx t = (idx)index[p];
                const idx w = take_digit(t, g.w.size), h = take_digit(t, g.h.size);
                if (!(is_tap(g.t, s.t, t) && is_tap(g.h, s.h, h) && is_tap(g.w, s.w, w)))
                    findings->stray = 1;
            }
        }
    }
}

// Each element of gradInput asks the windows over it whether they chose it.
KERNEL pool_gather(const Pooling g, const real *__restrict__ grad_output,
                   const long long *__restrict__ indices, const Findings *__restrict__ findings,
                   real *__restrict__ grad_input)
{
    if (findings->from_end || findings->stray) return;
    FOR_EACH(i, g.groups * g.volume) {
        const Site s = site_of(i, g.t.size, g.h.size, g.w.size, g.planes);
        const Range ts = windows_over(g.t, s.t), hs = windows_over(g.h, s.h);
        const Range ws = windows_over(g.w, s.w);
        accreal sum[GROUP] = {};
        for (idx t = ts.first; t < ts.stop; t++) {
            if (!is_tap(g.t, t, s.t)) continue;
            for (idx h = hs.first; h < hs.stop; h++) {
                if (!is_tap(g.h, h, s.h)) continue;
                for (idx w = ws.first; w < ws.stop; w++) {
                    if (!is_tap(g.w, w, s.w)) continue;
                    const idx from = s.plane * g.out_volume + (t * g.h.out + h) * g.w.out + w;
                    idx index[GROUP] = {};
                    real gradient[GROUP] = {};
                    FOR_GROUP(p, s.count) index[p] = (idx)indices[from + p * g.out_volume];
                    FOR_GROUP(p, s.count) gradient[p] = grad_output[from + p * g.out_volume];
                    FOR_GROUP(p, GROUP) sum[p] += index[p] == s.position ? widen(gradient[p]) : 0;
                }
            }
        }
        FOR_GROUP(p, s.count) store(grad_input[(s.plane + p) * g.volume + s.position], sum[p]);
    }
}

// Elements [first, first + length) of gradInput, and the outputs that may point into them.
struct Stretch {
    idx first, length, first_output, outputs, bits;
};

// Adds each gradient wherever in its plane its index points.
KERNEL pool_scatter(const Pooling g, const Stretch s, const idx phase,
                    const real *__restrict__ grad_output, const long long *__restrict__ indices,
                    Sum *sums)
{
    FOR_EACH(i, s.outputs) {
        const idx from = s.first_output + i, index = (idx)indices[from];
        const idx to = divide(from, g.out_volume) * g.volume + index - s.first;
        if (index >= 0 && to >= 0 && to < s.length)
            contribute(sums[to], widen(grad_output[from]), phase, s.bits);
    }
}

KERNEL pool_collect(const Stretch s, const Sum *__restrict__ sums, real *__restrict__ grad_input)
{
    FOR_EACH(i, s.length) store(grad_input[s.first + i], (accreal)total_of(sums[i], s.bits));
}
