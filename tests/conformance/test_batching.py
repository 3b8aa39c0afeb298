"""Which models may have their requests joined and split. Each has an input x [batch, 4, 6]."""

import re

import numpy as np
import pytest
from onnx_harness import SHARED, Sketch, assert_same, call_tool, onnx, run, save

FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
END = 2**63 - 1


class Rows(Sketch):
    def __init__(self):
        super().__init__()
        self.x = self.input(self.normal(20, 4, 6))
        self.n = self.Gather(self.Shape(self.x), 0)

    def real(self, value):
        return self.Cast(value, to=FLOAT)

    def arange(self):
        return self.Range(0, self.n, 1)

    def listed(self, value):
        return self.Unsqueeze(value, [0])

    def shape(self, *rest, first=None):
        return self.Concat(self.listed(first or self.n), list(rest), axis=0)

    def plus(self, number_or_column):
        return self.Add(self.x, self.Reshape(self.real(number_or_column), [-1, 1, 1]))

    def ones(self, shape):
        return self.Expand(1.0, shape)

    def picked(self, row, column=(0, 1, 2, 3)):
        """x[row, column], with a row for each of the batch's, as PyTorch's newer exporter spells it."""
        row = self.Unsqueeze(row, [1, 2])
        column = self.Reshape(column, [1, 4, 1]) if isinstance(column, tuple) else self.Unsqueeze(column, [1, 2])
        both = self.Shape(self.Max(row, column))
        return self.GatherND(self.x, self.Concat(self.Expand(row, both), self.Expand(column, both), axis=-1))

    def picked_flat(self, step=4, places=(3, 0, 1)):
        """The same, as the older exporter spells it."""
        places = self.Add(self.Mul(self.Unsqueeze(self.arange(), [1]), step), [places])
        return self.Gather(self.Flatten(self.x, axis=2), places)

    def choice(self, condition):
        def arm(kind):
            node = onnx.helper.make_node(kind, [self.x], [kind])
            return onnx.helper.make_graph([node], kind, [], [onnx.ValueInfoProto(name=kind)])

        return self.If(condition, then_branch=arm("Neg"), else_branch=arm("Relu"))

    def saved(self, result, folder):
        self.output(result)
        model = self.model()
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        return save(model, folder / "model.onnx")


def is_batched(path):
    return re.search(r"batching +(safe|not possible)", call_tool("inspect", path))[1] == "safe"


# Each does something else at or past row k, or for some batch sizes around k.
DEPENDENT = {
    "quotient": lambda g, k: g.plus(g.Div(g.arange(), k)),
    "threshold": lambda g, k: g.plus(g.Less(g.arange(), k)),
    "one row": lambda g, k: g.plus(g.Equal(g.arange(), k)),
    "capped lookup": lambda g, k: g.picked(g.Min(g.arange(), k)),
    "wrapped lookup": lambda g, k: g.picked(g.Mod(g.arange(), k)),
    "squared lookup": lambda g, k: g.picked(g.Mul(g.arange(), g.arange())),
    "diagonal lookup": lambda g, k: g.picked(g.arange(), g.arange()),
    "reversed lookup": lambda g, k: g.picked(g.Sub(-1, g.arange())),
    "lookup in the row before": lambda g, k: g.picked_flat(places=(0, -1)),
    "lookup that falls behind": lambda g, k: g.picked_flat(step=3, places=(1, 2)),
    "running count": lambda g, k: g.plus(g.Greater(g.CumSum(g.ones(g.listed(g.n)), 0), float(k))),
    "band": lambda g, k: g.Reshape(g.Trilu(g.Flatten(g.x), -k), [-1, 4, 6]),
    "band of ones": lambda g, k: g.plus(g.ReduceSum(g.Trilu(g.ones(g.shape(1)), -k), [1])),
    "first rows": lambda g, k: g.Slice(g.x, [0], [k], [0]),
    "last rows": lambda g, k: g.Slice(g.x, [-k], [END], [0]),
    "sum of later rows": lambda g, k: g.Add(g.x, g.ReduceSum(g.Slice(g.x, [k], [END], [0]), [0])),
    "capped count": lambda g, k: g.Slice(g.x, [0], g.listed(g.Min(g.n, k)), [0]),
    "one size": lambda g, k: g.plus(g.Equal(g.n, k)),
    "branch at one size": lambda g, k: g.choice(g.Equal(g.n, k)),
    "branch at some sizes": lambda g, k: g.choice(g.And(g.Greater(g.n, k), g.Less(g.n, k + 3))),
    "period": lambda g, k: g.plus(g.Equal(g.Mod(g.n, k + 1), k)),
    "period by division": lambda g, k: g.plus(g.Equal(g.Sub(g.n, g.Mul(g.Div(g.n, k + 1), k + 1)), k)),
    "real quotient": lambda g, k: g.plus(g.Floor(g.Div(g.real(g.n), float(k)))),
    "count of steps": lambda g, k: g.plus(g.Size(g.Range(0, g.n, k))),
    "stretch": lambda g, k: g.Resize(g.x, None, [1 + 1 / k, 1, 1]),
    "later columns": lambda g, k: g.Slice(g.x, g.listed(g.Div(g.n, k)), [END], [2]),
}


@pytest.mark.parametrize("kind", DEPENDENT)
def test_rows_that_only_look_independent_are_not_batched(tmp_path, kind):
    for k in (4, 8, 2000, 3_000_000):
        net = Rows()
        assert not is_batched(net.saved(DEPENDENT[kind](net, k), tmp_path)), k


def padding_mask(g):
    keys = g.Greater(g.ReduceSum(g.x, [2], keepdims=0), -9.0)
    causal = g.Expand(np.tril(np.ones((1, 4, 4), bool)), g.shape(4, 4))
    scores = g.Where(g.And(causal, g.Unsqueeze(keys, [1])), g.MatMul(g.x, g.Transpose(g.x, perm=[0, 2, 1])), -1e9)
    return g.MatMul(g.Softmax(scores), g.x)


def class_token(g):
    """As PyTorch's older exporter spells expand(n, -1, -1)."""
    wanted = g.shape(-1, -1)
    ones = g.ConstantOfShape(g.Shape(wanted), value=onnx.numpy_helper.from_array(np.int64([1])))
    return g.Concat(g.Expand(g.normal(1, 1, 6), g.Where(g.Equal(wanted, g.Mul(ones, -1)), ones, wanted)), g.x, axis=1)


def recurrence(g):
    state = g.ConstantOfShape(g.Concat([1], g.shape(3), axis=0))
    steps = g.Transpose(g.x, perm=[1, 0, 2])
    _, last = g.GRU(steps, g.normal(1, 9, 6), g.normal(1, 9, 3), None, None, state, hidden_size=3, outputs=2)
    return g.Squeeze(last, [0])


INDEPENDENT = {
    "flattened": lambda g: g.Reshape(g.x, g.shape(-1)),
    "merged and parted": lambda g: g.Reshape(g.Softmax(g.Reshape(g.x, g.shape(6, first=g.Mul(g.n, 4)))), g.shape(24)),
    "count from the size": lambda g: g.Reshape(
        g.x, g.shape(24, first=g.Div(g.ReduceProd(g.Shape(g.x), keepdims=0), 24))
    ),
    "width from the size": lambda g: g.Reshape(g.x, g.Concat([-1], g.listed(g.Div(g.Size(g.x), g.n)), axis=0)),
    "shape through floats": lambda g: g.Reshape(g.x, g.Cast(g.Cast(g.real(g.Shape(g.x)), to=INT32), to=INT64)),
    "resized": lambda g: g.Resize(g.x, None, None, g.Cast(g.Floor(g.Mul(g.real(g.Shape(g.x)), [1, 2, 1.5])), to=INT64)),
    "scaled by a width": lambda g: g.Div(g.x, g.Sqrt(g.real(g.Gather(g.Shape(g.x), 2)))),
    "slice to the end": lambda g: g.Slice(g.x, [0, 0, 1], [END, 2**31 - 1, 3]),
    "slice to an int32 end": lambda g: g.Slice(g.x, [0, 1], [2**31 - 1, 3]),
    "slice to the count": lambda g: g.Slice(g.x, [0], g.listed(g.n), [0]),
    "empty part": lambda g: g.Concat(g.x, g.Slice(g.x, [6], [END], [2]), axis=2),
    "positions": lambda g: g.Add(g.x, g.Gather(g.normal(9, 6), g.Expand(g.Range(0, 4, 1), g.shape(4)))),
    "counted positions": lambda g: g.Add(g.x, g.CumSum(g.ones(g.shape(4, 1)), 1)),
    "tiled queries": lambda g: g.Mul(g.x, g.Tile(g.normal(1, 4, 6), g.shape(1, 1))),
    "band within a row": lambda g: g.Trilu(g.x, -1),
    "own row looked up": lambda g: g.picked(g.arange()),
    "own row looked up flat": lambda g: g.picked_flat(),
    "padding mask": padding_mask,
    "class token": class_token,
    "recurrence": recurrence,
}


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_ordinary_shape_arithmetic_is_batched(tmp_path, kind):
    net = Rows()
    path = net.saved(INDEPENDENT[kind](net), tmp_path)
    assert is_batched(path)
    pieces = [run(path, {net.x: rows})[0] for rows in np.split(net.feeds[net.x], [1, 7])]
    assert_same(np.concatenate(pieces), run(path, net.feeds)[0])


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
@pytest.mark.parametrize("name", ["ppocr_v2_direction.onnx", "ppocr_v3_text_det.onnx", "vww_96_int8.tflite"])
def test_published_model_is_batched(name):
    assert is_batched(SHARED / "models" / name)
