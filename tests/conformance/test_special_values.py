"""NaN, infinity, subnormal constants and integers that no float holds, through fusions and fast kernels."""

import itertools

import numpy as np
import pytest
from onnx_harness import ALL_DEVICES, Sketch

F32, NAN, INF, TINY = np.float32, np.nan, np.inf, np.float32(1e-45)
pytestmark = [pytest.mark.parametrize("device", ALL_DEVICES), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def spoiled(net, *shape, share=0.1, values=(NAN, INF, -INF)):
    return np.where(net.random.random(shape) < share, net.random.choice(values, shape), net.normal(*shape)).astype(F32)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_min_and_max_keep_a_nan_from_either_side(device):
    net = Sketch()
    a, b = spoiled(net, 6, 37, share=0.3), spoiled(net, 6, 37, share=0.3)
    x, y, column = net.input(a), net.input(b), net.input(b[:, :1])
    for kind, function in (("Max", np.maximum), ("Min", np.minimum)):
        net.output(net.node(kind, x, y), expected=function(a, b))
        net.output(net.node(kind, x, column), net.node(kind, column, x), expected=function(a, b[:, :1]))
        net.output(net.node(kind, 0.5, x), net.node(kind, x, 0.5), expected=function(a, F32(0.5)))
        net.output(net.node(kind, NAN, x), expected=a * NAN)
    net.output(net.Clip(x, net.input(F32(-1)), net.input(F32(1))), expected=a.clip(-1, 1))
    net.check([device])


def test_reductions_and_pools_keep_a_nan_from_any_place(device):
    net = Sketch()
    values = spoiled(net, 2, 19, 8, 70, share=0.002, values=[NAN])
    x = net.input(values)
    for axes in ((1,), (3,), (2, 3), (1, 3)):
        net.output(net.ReduceMax(x, axes, keepdims=0), expected=values.max(axes))
        net.output(net.ReduceMin(x, axes, keepdims=0), expected=values.min(axes))
    net.output(net.GlobalMaxPool(x), expected=values.max((2, 3), keepdims=True))
    for size in (2, 5):
        windows = np.lib.stride_tricks.sliding_window_view(values, (size, size), (2, 3))
        net.output(net.MaxPool(x, kernel_shape=[size, size]), expected=windows.max((4, 5)))
    net.output(net.LpNormalization(x), expected=values / np.sqrt((values**2).sum(-1, keepdims=True)))
    net.output(net.Softmax(x), expected=softmax(values))
    net.check([device])


def test_activations_at_the_ends_of_the_range(device):
    net = Sketch()
    values = np.resize(F32([NAN, INF, -INF, 3e38, -3e38, 0, 1, TINY, 1e-40]), 37)
    x, v = net.input(values), values.astype(np.float64)
    logistic, soft = 1 / (1 + np.exp(-v)), np.logaddexp(0, v)
    for kind, expected in {
        "Relu": np.maximum(v, 0),
        "Sigmoid": logistic,
        "Tanh": np.tanh(v),
        "Softplus": soft,
        "Mish": v * np.tanh(soft),
        "Elu": np.where(v < 0, np.expm1(v), v),
        "HardSigmoid": (0.2 * v + 0.5).clip(0, 1),
        "HardSwish": v * (v / 6 + 0.5).clip(0, 1),
        "Gelu": v * np.where(v == 1, 0.8413447, v > 0),
        "Exp": np.exp(v),
        "Log": np.log(v),
        "Ceil": np.ceil(v),
        "Sign": np.sign(v),
    }.items():
        net.output(net.node(kind, x), expected=expected.astype(F32))
    net.output(net.Mul(x, net.Sigmoid(x)), expected=(v * logistic).astype(F32))
    net.check([device])


def test_old_clip_has_finite_default_bounds(device):
    net = Sketch(opset=9)
    x = net.input(F32([INF, -INF, 2, -2]))
    net.output(net.Clip(x, min=0.0), net.Clip(x, max=1.0), net.Clip(x))
    net.check([device])


def test_fused_attention_hides_and_guards_what_the_model_does(device):
    net = Sketch()
    q, k, v = net.normal(2, 2, 5, 8), net.normal(2, 2, 8, 19), net.normal(2, 2, 19, 8)
    keep = np.tile(np.arange(19) < 15, (5, 1))
    keep[3] = False
    bad_k, bad_q = k.copy(), q.copy()
    bad_k[..., 15:] = F32([NAN, INF, -INF, 1e36])
    bad_q[0, 1, 2, 0], bad_q[1, 0, 4, 1] = NAN, INF
    for (a, b), fill, guarded in itertools.product(((q, bad_k), (bad_q, k)), (None, -INF, -3e38, -1e4), (False, True)):
        if fill is None and b is bad_k:
            continue
        scores, expected = net.MatMul(net.input(a), net.input(b)), a @ b
        if fill is not None:
            mask = net.input(keep)
            scores = net.Where(mask, scores, fill) if guarded else net.Where(net.Not(mask), fill, scores)
            expected = np.where(keep, expected, F32(fill))
        weights, expected = net.Softmax(scores), softmax(expected)
        if guarded:
            weights, expected = net.Where(net.IsNaN(weights), 0.0, weights), np.nan_to_num(expected)
        net.output(net.MatMul(weights, net.input(v)), expected=expected @ v)
    huge = net.Softmax(net.Mul(net.MatMul(net.input(q * 1e12), net.input(k)), 0.3))
    net.output(net.MatMul(huge, net.input(v)), expected=softmax(q * F32(1e12) @ k) @ v)
    net.check([device])


def test_extreme_factors_stay_out_of_the_weights(device):
    net = Sketch()
    rows, image = net.input(net.normal(3, 6)), net.input(net.normal(1, 4, 5, 5))
    for extreme in (INF, -INF, 3e38):
        factors = F32([1, extreme, 0, 2])
        planes = factors.reshape(4, 1, 1)
        net.output(
            net.Mul(net.Gemm(rows, 9 * net.normal(6, 4), net.normal(4)), factors),
            net.Mul(factors, net.MatMul(rows, 9 * net.normal(6, 4))),
            net.Mul(net.MatMul(rows, 9 * net.normal(6, 4)), extreme),
            net.Div(net.MatMul(rows, net.normal(6, 4)), F32([1, 0, INF, -0.0])),
            net.Mul(net.LayerNormalization(rows, net.normal(6), net.normal(6)), np.resize(factors, 6)),
            net.Mul(net.Conv(image, net.normal(4, 4, 3, 3), net.normal(4)), planes),
            net.Mul(net.ConvTranspose(image, net.normal(4, 4, 2, 2), strides=[2, 2]), planes),
        )
    weights = net.normal(6, 4)
    net.output(net.Gemm(rows, weights, alpha=INF), expected=net.feeds[rows] @ weights * F32(INF))
    net.check([device], rtol=1e-3)


def test_subnormal_constants_are_not_zero(device):
    net = Sketch()
    flags = F32([0, 1, 0, 0, 2, 0, 0, 0] * 2).reshape(1, 8, 1, 2)
    x = net.input(flags)

    def product():
        return net.Conv(net.input(flags), np.eye(8, dtype=F32).reshape(8, 8, 1, 1))

    for tiny in (TINY, F32(1e-40)):
        vector = np.full((8, 1, 1), tiny)
        for guarded in (
            net.Add(x, tiny),
            net.Max(x, tiny),
            net.Clip(x, tiny),
            net.Where(net.Equal(x, 0.0), tiny, x),
            net.Add(net.Mul(x, np.ones_like(vector)), vector),
            net.Add(product(), tiny),
            net.Add(product(), vector),
            net.Clip(product(), tiny),
            net.Clip(net.Add(product(), net.input(0 * flags)), tiny),
        ):
            net.output(net.Log(guarded), expected=np.log(flags + tiny))
        net.output(net.Div(x, net.Add(x, tiny)), expected=np.sign(flags))
        net.output(net.Less(x, tiny), expected=flags == 0)
        zeros = np.zeros((2, 8), F32)
        net.output(net.LayerNormalization(net.input(zeros), np.ones(8, F32), epsilon=float(tiny)), expected=zeros)
    net.check([device])


def test_integers_do_not_pass_through_a_float(device):
    net = Sketch()
    values = np.int64([2**62 + 1, -(2**63), 7])
    x = net.input(values)
    for filler in (2**53 + 1, -(2**53) - 1, 2**63 - 2, -(2**63), 2**24 + 1):
        net.output(net.Pad(x, [1, 2], np.int64(filler)), expected=np.pad(values, (1, 2), constant_values=filler))
    bases = np.int64([100001, 3, 16, 2**20 + 1])
    net.output(net.Pow(net.input(bases), 3.0), expected=bases**3)
    net.output(net.Pow(net.input(bases), net.input(F32([2, 20, 0.5, 0]))), expected=np.int64([100001**2, 3**20, 4, 1]))
    legs = np.int64([[2**25 + 1, 0], [2 * 3000**2, 2 * 3000], [3, 4], [0, 0], [1, 1]])
    net.output(net.ReduceL2(net.input(legs), [1], keepdims=0), expected=np.int64([2**25 + 1, 2 * 3000**2, 5, 0, 1]))
    net.output(net.Range(0, 2**60 + 1, 2**59), expected=np.int64([0, 2**59, 2**60]))
    net.output(net.Clip(x, np.int64(-(2**55) - 1), np.int64(2**55 + 1)), expected=values.clip(-(2**55) - 1, 2**55 + 1))
    net.check([device])
