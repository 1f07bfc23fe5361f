"""Real programs at either end: PyTorch's two exporters write models, and RapidOCR runs them."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from support.onnx_models import assert_agrees
from support.processes import in_new_process

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def networks(torch):
    """Each has its input's shape. The batch and the last axis are free."""
    nn, functional = torch.nn, torch.nn.functional

    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU())
            self.depthwise = nn.Sequential(nn.Conv2d(8, 8, 5, padding=2, groups=8), nn.Hardswish())
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
            self.down = nn.Sequential(
                nn.MaxPool2d(3, 2, 1), nn.PReLU(8), nn.Upsample(scale_factor=2)
            )
            self.head = nn.Sequential(
                nn.ReflectionPad2d(1), nn.Conv2d(16, 8, 3), nn.GroupNorm(2, 8), nn.PixelShuffle(2)
            )

        def forward(self, x):
            x = self.depthwise(self.stem(x))
            x = x * self.gate(x)
            y = self.head(torch.cat([x, self.down(x)], 1))
            boxes, scores = functional.interpolate(y, x.shape[2:], mode="bilinear").chunk(2, 1)
            return boxes[..., ::2].exp().flatten(2), scores.clamp(-1, 1).softmax(-1)

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(4, 8, 3, dilation=2), nn.GELU(), nn.AvgPool1d(2))
            self.norm, self.project = nn.LayerNorm(8), nn.Linear(8, 24)

        def forward(self, x):
            x = self.norm(self.front(x).transpose(1, 2))
            heads = self.project(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
            return functional.normalize(x + y.transpose(1, 2).flatten(2), dim=2).log_softmax(2)

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 6, bidirectional=True, batch_first=True)
            self.gru = nn.GRU(12, 5, batch_first=True)

        def forward(self, x):
            return self.gru(self.lstm(x)[0])[0][:, -1]

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(4, 8)

        def forward(self, x):
            y = self.project(x.transpose(1, 2))[:, None]
            y = functional.scaled_dot_product_attention(y, y, y, is_causal=True)[:, 0]
            y[..., :2] = y[..., :2].sigmoid().cumsum(1)
            scores, best = torch.einsum("btc,btd->bt", y, y).topk(3)
            return scores, y.gather(1, best[..., None].expand(-1, -1, 8))

    volume = nn.Sequential(
        nn.Conv3d(2, 4, 3, 2, 1),
        nn.InstanceNorm3d(4, affine=True),
        nn.LeakyReLU(),
        nn.ConvTranspose3d(4, 2, 3, 2, 1, 1),
        nn.Upsample(scale_factor=1.5, mode="trilinear", align_corners=True),
    )
    return {
        "detector": (Detector(), (2, 3, 16, 24), True),
        "reader": (Reader(), (2, 4, 20), True),
        "recurrent": (Recurrent(), (2, 7, 4), False),
        "decoder": (Decoder(), (2, 4, 10), True),
        "volume": (volume, (2, 2, 6, 6, 8), True),
    }


@pytest.mark.parametrize("name", ["detector", "reader", "recurrent", "decoder", "volume"])
@pytest.mark.parametrize("opset", [14, 17, None], ids=["script 14", "script 17", "dynamo"])
def test_exported_networks_agree_with_onnxruntime(name, opset, tmp_path, rng):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    (net, shape, is_free), path = networks(torch)[name], tmp_path / "model.onnx"
    free = {0: "batch", len(shape) - 1: "length"} if is_free else {}
    if opset:
        options = {"dynamo": False, "opset_version": opset, "dynamic_axes": {"x": free}}
    else:
        pytest.importorskip("onnxscript")
        options = {"dynamo": True, "dynamic_shapes": [dict.fromkeys(free, torch.export.Dim.AUTO)]}
    torch.onnx.export(net.eval(), (torch.randn(shape),), path, input_names=["x"], **options)

    shapes = [shape, (3, *shape[1:-1], 2 * shape[-1])] if is_free else [shape]
    assert_agrees(path, *({"x": rng.standard_normal(s).astype(np.float32)} for s in shapes))


@pytest.mark.skipif(not find_spec("rapidocr"), reason="needs RapidOCR")
def test_rapidocr_reads_a_line_of_text():
    """Its wheel holds its three models, and their paths are given so that it downloads nothing."""
    printed = in_new_process(f"""
        sys.path += {sys.path!r}  # RapidOCR may be anywhere on this process's path.
        from pathlib import Path
        from PIL import Image, ImageDraw, ImageFont
        import thnn_cy.onnx

        sys.modules["onnxruntime"] = thnn_cy.onnx
        import rapidocr

        folder = Path(rapidocr.__file__).with_name("models")
        paths = {{
            f"{{task}}.model_path": str(*folder.glob(f"*_{{task.lower()}}_*.onnx"))
            for task in ("Det", "Cls", "Rec")
        }}
        image, font = Image.new("RGB", (520, 200), "white"), ImageFont.load_default(36)
        ImageDraw.Draw(image).text((20, 70), "The quick brown fox 2468", "black", font)
        reader = rapidocr.RapidOCR(params=paths | {{"Det.limit_side_len": 192}})
        print(*reader(np.array(image)).txts)
    """)
    assert printed == "The quick brown fox 2468"
