"""TemporalSubSampling: a scaled sum over a window of frames, feature by feature."""

include "generic/parallel.pxi"


cdef extern from "subsampling.h" nogil:
    ctypedef struct SubsamplingKernels:
        void forward(real* y, const real* x, const real* weight, const real* bias, idx count,
                     idx features, idx kernel, idx stride) nogil

    const SubsamplingKernels* subsampling_kernels(int isa)


cdef struct Job:
    const SubsamplingKernels* kernels
    Axis time
    idx features
    const real* x
    const real* weight
    const real* bias
    real* y


cdef void forward_sample(const void* context, idx n, int worker) noexcept nogil:
    cdef const Job* job = <const Job*>context
    job.kernels.forward(job.y + n * job.time.out * job.features,
                        job.x + n * job.time.size * job.features, job.weight, job.bias,
                        job.time.out, job.features, job.time.kernel, job.time.stride)


cdef void TemporalSubSampling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx dW, idx inputFrameSize,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 1)
    cdef idx features = told(state, "inputFrameSize", inputFrameSize, x.size[2])
    x.size[2] = x.planes
    cdef Window window = window_over(state, &x, sliding(1), sliding(1), sliding(kW, dW), CONVOLUTION)
    expect_shape(state, weight, dims(features))
    expect_shape(state, bias, dims(features))
    shape_output(state, output, dims(x.batch, window.out[2], features) if x.batched
                 else dims(window.out[2], features))
    if state.status:
        return
    cdef Job job = Job(kernels=subsampling_kernels(state.isa), time=window.axis[2],
                       features=features, x=reals(input), weight=reals(weight), bias=reals(bias),
                       y=reals(output))
    for_each(forward_sample, &job, x.batch, threads_for(state, output.count * kW / 8.0))
