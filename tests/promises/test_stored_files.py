"""Files as users stored them for version 0.1.0 still open, and give the answers that it gave.

stored/ is never made again. Its networks are our own, with seeded weights: saved_*.onnx come from `armature-example
--save`, and saved_nodes.npz holds graphs of tests/support's random nodes, with their inputs and outputs, chosen to
cover each operator and attribute that SaveOnnx wrote for them.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from processes import BUILD, output_of
from system.serving import Server

STORED = Path(__file__).parent / "stored"
NODES = np.load(STORED / "saved_nodes.npz")


def check_close(actual, expected):
    """Quantized values may round the other way."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        tolerance = 1e-3 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    else:
        tolerance = int(expected.dtype in (np.int8, np.uint8))
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=0, atol=tolerance)


def test_a_model_folder_gives_the_same_answers(tmp_path):
    with Server(STORED / "models", tmp_path / "log") as server:
        assert [row["state"] for row in server.index().values()] == ["READY"] * 7
        for case in map(json.loads, (STORED / "answers.jsonl").read_text("utf-8").splitlines()):
            status, reply = server.rest(f"/v2/models/{case['model']}/infer", case["request"])
            assert (status, reply.get("model_version")) == (200, case["reply"]["model_version"]), reply
            (actual,), (expected,) = reply["outputs"], case["reply"]["outputs"]
            values, wanted = actual.pop("data"), expected.pop("data")
            assert expected.items() <= actual.items()
            if expected["datatype"] == "BYTES":
                (values, classes), (wanted, wanted_classes) = (
                    zip(*(text.split(":", 1) for text in texts), strict=True) for texts in (values, wanted)
                )
                assert classes == wanted_classes
            kind = np.uint8 if expected["datatype"] == "UINT8" else np.float64
            check_close(np.array(values).astype(kind), np.array(wanted).astype(kind))


def arrays_under(prefix):
    return {key.removeprefix(prefix): NODES[key] for key in NODES if key.startswith(prefix)}


@pytest.mark.parametrize("name", [key.removesuffix("/model") for key in NODES if key.endswith("/model")])
def test_a_saved_node_gives_the_same_result(name, tmp_path):
    NODES[f"{name}/model"].tofile(tmp_path / "model.onnx")
    flags = ["--device=reference", "--output-dir=out"]
    for port, values in arrays_under(f"{name}/input/").items():
        np.save(tmp_path / port, values)
        flags.append(f"--input={port}={port}.npy")
    output_of(BUILD / "armature-model", "run", "model.onnx", *flags, cwd=tmp_path)
    for port, expected in arrays_under(f"{name}/output/").items():
        check_close(np.load(tmp_path / "out" / f"{port}.npy"), expected)
