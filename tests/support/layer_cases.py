"""An example of every layer, with the shape of an input. A list of shapes stands for a table."""

import numpy as np

from thnn_cy import nn

ROW, ROWS, FRAMES, IMAGE, IMAGES = (4,), (3, 4), (2, 6, 4), (2, 5, 6), (2, 2, 5, 6)
VOLUME, VOLUMES = (2, 4, 5, 4), (2, 2, 4, 5, 4)
PAIR = [ROWS, ROWS]
LINKS = [[0, 0], [1, 0], [1, 2], [0, 1]]


def positive(shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def unpooled(pooling, unpooling):
    return nn.Sequential(pooling, nn.Tanh(), unpooling(pooling))


def twice(layer):
    return nn.Sequential(layer, nn.Linear(4, 4), layer)


def summing(layer):
    layer.divide = False
    return layer


def graph():
    a, b = nn.Identity()(), nn.Linear(4, 4)()
    shared = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    first, _, last = nn.SplitTable(0)(shared(a)).split(3)
    product = nn.CMulTable()(shared(b), a, a)
    return nn.gModule([a, b], [nn.CAddTable()([first, last]), product, b])


def residual():
    rectified = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Identity())
    return nn.Identity(), rectified, nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Tanh())


def in_place_graph():
    x = nn.Tanh()()
    return nn.gModule([x], [nn.MulConstant(3, True)(x)])


def siamese():
    tower = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())
    twin = tower.clone("weight", "bias", "gradWeight", "gradBias")
    return nn.Sequential(nn.ParallelTable(tower, twin), nn.PairwiseDistance(2))


def tied():
    encoder, decoder = nn.Linear(4, 3), nn.Linear(3, 4)
    decoder.weight = encoder.weight.T
    return nn.Sequential(encoder, nn.Tanh(), decoder)


def keyed(rng):
    return [np.array([1, 4, 1, 0]), rng.uniform(0.5, 2, 4), np.array([3, 1])]


def inception():
    sizes = {"outputSize": [2, 1], "reduceSize": [2, None, 1, 1]}
    return nn.Inception(inputSize=2, transfer=nn.Tanh(), **sizes)


def language_model(**settings):
    """Each of its passes starts from zero states, as those of the other cases do."""
    model = nn.LanguageModel(idx_to_token="abcde", wordvec_size=3, rnn_size=4, **settings)
    for layer in model:
        if hasattr(layer, "remember_states"):
            layer.remember_states = False
    return model


def tokens(rng):
    return np.array([[0, 4, 4], [2, 0, 1]])


POINTWISE = """Abs ELU Exp HardShrink HardTanh Identity Contiguous Copy LeakyReLU LogSigmoid
    LogSoftMax Mul PReLU RReLU ReLU ReLU6 Sigmoid SoftMax SoftMin SoftPlus SoftShrink SoftSign
    Square Tanh TanhShrink Threshold Dropout GatedLinearUnit Max Min Sum Mean Squeeze"""
COMBINING = """CAddTable CAveTable CSubTable CMulTable CMaxTable CMinTable DotProduct
    CosineDistance PairwiseDistance"""

CASES = [
    *[(getattr(nn, name), ROWS) for name in POINTWISE.split()],
    *[(getattr(nn, name), PAIR) for name in COMBINING.split()],
    *[(getattr(nn, name), positive(ROWS)) for name in ("Log", "Sqrt")],
    (lambda: nn.Power(1.5), positive(ROWS)),
    (lambda: nn.Clamp(-0.5, 0.25), ROWS),
    (lambda: nn.Sequential(nn.Linear(4, 4), nn.ELU(0.5, True), nn.RReLU(0.1, 0.4, True)), ROWS),
    (lambda: nn.Sequential(nn.Tanh(), nn.View(12), nn.MulConstant(-3, True)), ROWS),
    (lambda: nn.Sequential(nn.Exp(), nn.AddConstant(-1, True), nn.ReLU(True)), ROWS),
    (lambda: nn.Sequential(nn.Sequential(nn.Sigmoid()), nn.Dropout(inplace=True)), ROWS),
    (lambda: nn.LeakyReLU(0.2, True), ROWS),
    (lambda: nn.AddConstant(np.arange(4.0)), ROWS),
    (lambda: nn.Dropout(0.3, True), ROWS),
    (lambda: nn.GatedLinearUnit(1), FRAMES),
    (lambda: nn.PReLU(2), IMAGES),
    (nn.SpatialSoftMax, IMAGE),
    (nn.SpatialLogSoftMax, IMAGES),
    (nn.SpatialDropout, IMAGES),
    (nn.VolumetricDropout, VOLUME),
    (lambda: nn.GradientReversal(-1), ROWS),
    (lambda: nn.CMul(4), ROWS),
    (lambda: nn.CMul(1, 2, 1, 1), IMAGES),
    (lambda: nn.CMul(24), FRAMES),
    (lambda: nn.CAdd(2, 1, 6), IMAGES),
    (lambda: nn.Add(4), ROW),
    (lambda: nn.Add(4, True), ROWS),
    (lambda: nn.Sum(0, 2, False, False), FRAMES),
    (lambda: nn.Mean(-1), ROW),
    (lambda: nn.Max(-1), ROW),
    (lambda: nn.Linear(4, 2), ROWS),
    (lambda: nn.Linear(4, 2, False), ROW),
    (lambda: nn.Bilinear(4, 5, 2), [ROWS, (3, 5)]),
    (lambda: nn.Bilinear(4, 4, 1, False), PAIR),
    (lambda: nn.Euclidean(4, 5), ROWS),
    (lambda: nn.Sequential(nn.Euclidean(4, 2), nn.MulConstant(2, True)), ROW),
    (lambda: nn.SpatialConvolution(2, 3, 3, 2, 2, 1, 1, 0), IMAGES),
    (lambda: nn.SpatialConvolution(2, 4, 3, 3, groups=2).noBias(), IMAGE),
    (lambda: nn.SpatialConvolutionMM(2, 3, 2, 3, 1, 2, 1), IMAGES),
    (lambda: nn.SpatialDilatedConvolution(2, 3, 2, 3, 1, 1, 0, 1, 3, 2), IMAGES),
    (lambda: nn.SpatialDepthWiseConvolution(2, 3, 2, 3, 2, 1, 1), IMAGES),
    (lambda: nn.SpatialFullConvolution(2, 3, 3, 2, 2, 3, 1, 0, 1, 2), IMAGES),
    (lambda: nn.SpatialConvolutionLocal(2, 2, 6, 5, 3, 2, 2, 2, 1, 0), IMAGES),
    (lambda: nn.SpatialConvolutionLocal(2, 3, 6, 5, 4, 2, 2, 1, padding="same"), IMAGE),
    (lambda: nn.TemporalConvolutionLocal(4, 3, 6, 2, 2, padding="same"), FRAMES),
    (lambda: nn.TemporalConvolutionLocal(6, 3, 4, 3, 1, 1, featFirst=True), FRAMES),
    (lambda: nn.VolumetricConvolutionLocal(2, 2, 4, 4, 5, 2, 3, 1, 2, 1, 2, 1, 0), VOLUMES),
    (lambda: nn.VolumetricConvolutionLocal(2, 1, 4, 4, 5, 2, 1, 2, padding="same"), VOLUME),
    (lambda: nn.SpatialConvolutionMap(LINKS, 3, 2, 2, 1), IMAGES),
    (lambda: nn.SpatialFullConvolutionMap(LINKS, 3, 2, 2, 1), IMAGE),
    (lambda: nn.VolumetricConvolution(2, 2, 2, 3, 1, 2, 1, 2, 1, 0), VOLUMES),
    (lambda: nn.VolumetricDilatedConvolution(2, 2, 2, 1, 2, dilationT=2, dilationH=3), VOLUME),
    (lambda: nn.VolumetricFullConvolution(2, 1, 2, 1, 3, 2, 1, 1, 0, 0, 1, 1), VOLUME),
    (lambda: nn.TemporalConvolution(4, 3, 3, 2), FRAMES),
    (lambda: nn.TemporalRowConvolution(4, 3), FRAMES),
    (lambda: nn.TemporalSubSampling(4, 2), ROWS),
    (lambda: nn.SpatialSubSampling(2, 3, 2, 2, 1), IMAGES),
    (lambda: nn.TemporalMaxPooling(2), FRAMES),
    (lambda: nn.SpatialMaxPooling(3, 2, 2, 2, 1, 0).ceil(), IMAGES),
    (lambda: nn.SpatialDilatedMaxPooling(2, 2, 1, 1, 0, 1, 3, 2), IMAGE),
    (lambda: nn.VolumetricMaxPooling(2, 1, 3).ceil(), VOLUMES),
    (lambda: nn.VolumetricDilatedMaxPooling(2, 1, 2, dilationH=2), VOLUME),
    (lambda: nn.SpatialAdaptiveMaxPooling(4, 2), IMAGES),
    (lambda: nn.SpatialFractionalMaxPooling(2, 2, 4, 3), IMAGES),
    (lambda: nn.VolumetricFractionalMaxPooling(2, 2, 2, 0.5, 0.6, 0.5), VOLUME),
    (lambda: unpooled(nn.SpatialMaxPooling(2, 2), nn.SpatialMaxUnpooling), IMAGES),
    (lambda: unpooled(nn.VolumetricMaxPooling(2, 1, 2), nn.VolumetricMaxUnpooling), VOLUMES),
    (lambda: nn.SpatialAveragePooling(3, 2, 2, 2, 1, 0).ceil().setCountExcludePad(), IMAGES),
    (lambda: summing(nn.SpatialAveragePooling(3, 2)), IMAGE),
    (lambda: nn.VolumetricAveragePooling(2, 1, 3), VOLUMES),
    (lambda: nn.SpatialAdaptiveAveragePooling(4, 2), IMAGES),
    (lambda: nn.FeatureLPPooling(2, 1, 2, True), ROWS),
    (lambda: nn.SpatialLPPooling(2, 2, 3, 2), IMAGES),
    (lambda: nn.SpatialLPPooling(2, 3, 2, 2), positive(IMAGE)),
    (lambda: nn.BatchNormalization(4), ROWS),
    (lambda: nn.SpatialBatchNormalization(2, affine=False), IMAGE),
    (lambda: nn.VolumetricBatchNormalization(2), VOLUMES),
    (lambda: nn.InstanceNormalization(2), IMAGES),
    (lambda: nn.InstanceNormalization(2), VOLUMES),
    (lambda: nn.SpatialSubtractiveNormalization(2, np.arange(15).reshape(3, 5)), IMAGES),
    (lambda: nn.SpatialDivisiveNormalization(2, [1, 2, 4], 1, 3), IMAGES),
    (lambda: nn.SpatialContrastiveNormalization(2), IMAGE),
    (lambda: nn.SpatialCrossMapLRN(3, 0.5), (2, 5, 3, 3)),
    *[(lambda p=p: nn.Normalize(p), ROWS) for p in (1, 2, 3.5, np.inf)],
    (lambda: nn.SpatialZeroPadding(2, -1, -2, 1), IMAGES),
    (lambda: nn.SpatialReflectionPadding(2, 1, 0, -1), IMAGES),
    (lambda: nn.SpatialReplicationPadding(2), IMAGE),
    (lambda: nn.SpatialCircularPadding(2, 1, 0, 5), IMAGES),
    (lambda: nn.SpatialCircularPadding(1), IMAGE),
    (lambda: nn.VolumetricReplicationPadding(1, 0, 2, -1), VOLUME),
    (lambda: nn.Padding(0, 2, 2, 1.5, 1), FRAMES),
    (lambda: nn.Padding(1, -2), ROWS),
    (lambda: nn.SpatialUpSamplingNearest(2), IMAGES),
    (lambda: nn.VolumetricUpSamplingNearest(2), VOLUME),
    (lambda: nn.SpatialUpSamplingBilinear(2), IMAGE),
    (lambda: nn.SpatialUpSamplingBilinear(3, align_corners=False), IMAGES),
    (lambda: nn.VolumetricUpSamplingTrilinear(2, align_corners=False), VOLUME),
    (lambda: nn.VolumetricUpSamplingTrilinear({"odepth": 3, "oheight": 6, "owidth": 5}), VOLUMES),
    (nn.SpatialGridSamplerBilinear, [IMAGES, (2, 3, 2, 2)]),
    (
        lambda: nn.SpatialGridSamplerBilinear(mode="bicubic", coordinates="pixels", fill=0.5),
        [IMAGES, (2, 3, 2, 2)],
    ),
    (nn.VolumetricGridSamplerBilinear, [VOLUMES, (2, 2, 3, 2, 3)]),
    (lambda: nn.PixelShuffle(2), (2, 8, 2, 3)),
    (lambda: nn.View(-1, 3).setNumInputDims(2), FRAMES),
    (lambda: nn.Reshape(8, 3), FRAMES),
    (lambda: nn.Reshape(3, -1, True), IMAGES),
    (lambda: nn.Squeeze(0, 2), (1, 1, 3)),
    (lambda: nn.Unsqueeze(1, 2), FRAMES),
    (lambda: nn.Replicate(3, 1, 2), FRAMES),
    (lambda: nn.Transpose((0, 1), (1, 2)), FRAMES),
    (lambda: nn.Select(1, -2), FRAMES),
    (lambda: nn.Select(0, 1), ROW),
    (lambda: nn.Narrow(1, 2, -2), FRAMES),
    (lambda: nn.JoinTable(0, 1), [ROWS, (3, 2)]),
    (lambda: nn.SplitTable(-1), FRAMES),
    (lambda: nn.SplitTable(0), ROW),
    (lambda: nn.SelectTable(-1), [PAIR, ROW]),
    (lambda: nn.NarrowTable(1, 2), [ROW, PAIR, ROW, ROWS]),
    (nn.FlattenTable, [ROW, [PAIR, ROW]]),
    (lambda: nn.CAddTable(True), [ROWS, (12,), ROWS]),
    (nn.CDivTable, lambda rng: [rng.normal(size=ROWS), rng.uniform(1, 2, ROWS)]),
    (lambda: nn.MM(True, False), [FRAMES, (2, 6, 3)]),
    (lambda: nn.MM(False, True), PAIR),
    (lambda: nn.MV(True), [FRAMES, (2, 6)]),
    (nn.GRUFused, [(2, 6), (2, 6), (2, 2)]),
    (nn.LSTMFused, [(2, 8), (2, 8), (2, 2)]),
    (lambda: nn.LookupTable(5, 3), tokens),
    (lambda: nn.LSTM(4, 3), FRAMES),
    (lambda: nn.LSTM(4, 3), [(2, 3), FRAMES]),
    (lambda: nn.LSTM(4, 3), [(2, 3), (2, 3), FRAMES]),
    (lambda: nn.VanillaRNN(4, 3), FRAMES),
    (lambda: nn.VanillaRNN(4, 3), [(2, 3), FRAMES]),
    (lambda: nn.TemporalAdapter(nn.Linear(4, 2)), FRAMES),
    (language_model, tokens),
    (lambda: language_model(model_type="rnn", dropout=0.25, batchnorm=True), tokens),
    (lambda: nn.NoiseFill(1), IMAGES),
    (nn.DepthExpand2x, (2, 8, 3, 5)),
    (lambda: nn.SparseLinear(5, 3), lambda rng: np.array([[[1, 0.5], [4, 2]], [[1, 3], [0, 1]]])),
    (lambda: nn.IndexLinear(5, 3), keyed),
    (lambda: nn.ShaveImage(1), IMAGES),
    (lambda: nn.TotalVariation(0), IMAGES),
    (nn.InplaceClip01, lambda rng: rng.uniform(0.1, 0.9, ROWS)),
    (nn.ScaleTable, [IMAGES, (2, 2, 1, 1)]),
    (lambda: nn.AuxiliaryLossTable(1), PAIR),
    (inception, IMAGE),
    (lambda: nn.Concat(1, nn.Linear(4, 2), nn.Tanh()), ROWS),
    (lambda: nn.DepthConcat(1, nn.SpatialConvolution(2, 1, 4, 3), nn.Identity()), IMAGES),
    (lambda: nn.ConcatTable(nn.Identity(), nn.CMulTable(), nn.Identity()), PAIR),
    (lambda: nn.Parallel(0, 1, nn.Linear(4, 2), nn.Sigmoid()), FRAMES),
    (lambda: nn.MapTable(nn.Sequential(nn.BatchNormalization(4), nn.Tanh())), PAIR),
    (lambda: nn.Bottle(nn.Linear(4, 2)), FRAMES),
    (lambda: nn.Bottle(nn.Linear(6, 2)), IMAGES),
    (lambda: nn.Decorator(nn.Linear(4, 2)), ROWS),
    (lambda: twice(nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.SoftMax())), ROWS),
    (lambda: nn.Maxout(4, 2, 3), ROWS),
    (lambda: nn.L1Penalty(0), ROWS),
    (nn.ZipTable, [PAIR, [ROW, ROW], PAIR]),
    (lambda: nn.Index(1), lambda rng: [rng.normal(size=FRAMES), np.array([5, 0, 5])]),
    (nn.MixtureTable, [(3, 2), PAIR]),
    (lambda: nn.MixtureTable(2), [(2, 4), FRAMES]),
    (lambda: nn.Sequential(nn.Tanh(), nn.Sequential(nn.MulConstant(2, True))), ROWS),
    (lambda: nn.Sequential(nn.ReLU(True), nn.ConcatTable(*residual()), nn.CAddTable()), ROWS),
    (in_place_graph, ROWS),
    (siamese, PAIR),
    (tied, ROWS),
    (graph, PAIR),
]


def each(function, value):
    return [each(function, item) for item in value] if isinstance(value, list) else function(value)


def leaves(value):
    return [x for item in value for x in leaves(item)] if isinstance(value, list) else [value]


def draw(shapes, rng):
    return shapes(rng) if callable(shapes) else each(lambda shape: rng.normal(size=shape), shapes)


def name_of(case):
    return type(case[0]()).__name__
