"""Published TFLite models against LiteRT, on photos. Run with -s to see the distances."""

import functools
import itertools

import numpy as np
import pytest
from onnx_harness import SHARED
from photos import photos
from tflite_harness import OPTIMISED, REFERENCE, XNNPACK, interpreter, run, run_litert

# Of a float model's largest output.
FLOAT_TOLERANCE = 1e-4
PHOTOS = 4


def samples(tensor, margins=(0,)):
    shape, dtype = tensor["shape"], tensor["dtype"]
    if shape[-1] != 3:  # Audio features, spread around the zero point.
        noise = np.random.default_rng(0).normal(tensor["quantization"][1], 12, (PHOTOS * len(margins), *shape))
        return list(noise.clip(-128, 127).astype(dtype))
    pictures = [picture for margin in margins for picture in photos(*shape[1:3], margin)]
    if dtype == np.float32:
        return [picture.astype(dtype) / 255 for picture in pictures]
    return [(picture.astype(np.int16) + np.iinfo(dtype).min).astype(dtype) for picture in pictures]


@functools.cache
def litert_answers(path):
    """The inputs, and for each of LiteRT's three sets of kernels the outputs for each input."""
    interpreters = [interpreter(path, kernels) for kernels in (REFERENCE, OPTIMISED, XNNPACK)]
    (tensor,) = interpreters[0].get_input_details()
    # A classifier's distance lies in a few scores of each photo, so a steady figure takes more pictures.
    is_classifier = len(interpreters[0].get_output_details()[0]["shape"]) == 2
    margins = (0, 0.05, 0.1, 0.15) if is_classifier else (0,)
    inputs = [{tensor["name"]: values} for values in samples(tensor, margins)]
    return inputs, [[run_litert(loaded, feeds) for feeds in inputs] for loaded in interpreters]


def distance(a, b):
    """The share of class numbers that differ, or the root mean square difference of other values."""
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    return np.mean(a != b) if a.dtype == np.int64 else np.sqrt(np.mean((a.astype(np.float64) - b) ** 2))


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("path", sorted(SHARED.glob("models/*.tflite")), ids=lambda path: path.stem)
def test_model_is_as_close_to_litert_as_its_kernels_are_to_each_other(path, device):
    inputs, theirs = litert_answers(path)
    names = list(theirs[0][0])
    ours = [run(path, feeds, names, device) for feeds in inputs]
    for name in names:
        actual, *oracles = (np.concatenate([outputs[name] for outputs in answers]) for answers in (ours, *theirs))
        spread = max(distance(a, b) for a, b in itertools.combinations(oracles, 2))
        gap = distance(actual, oracles[0])
        print(f"{path.stem} {device} {name}: {gap:.3g} from the reference kernels; LiteRT's differ by {spread:.3g}")
        assert gap <= 1.5 * spread + (FLOAT_TOLERANCE * np.abs(actual).max() if actual.dtype == np.float32 else 0)
        if actual.ndim == 2:  # On the whole photos. Where LiteRT's kernels disagree, any of their classes will do.
            for ours_class, *classes in zip(*(rows[:PHOTOS].argmax(1) for rows in (actual, *oracles)), strict=True):
                if len(set(classes)) > 1:
                    print(f"top class {ours_class} where LiteRT's differ: {np.array(classes)}")
                assert ours_class in classes
