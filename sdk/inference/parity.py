"""The parity check: a GPU backend must reproduce the CPU's outputs for the same model file and inputs."""

import json
from typing import NamedTuple

import cv2
import numpy as np

from sdk.errors import Error
from sdk.inference.face_images import render_face_crop, render_face_frame
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.runner import NamedArrays
from sdk.inference.shapes import InputShapes, get_test_shapes

# The metadata key of example values for each input that is not an image.
EXAMPLE_INPUTS_KEY = "frontalize.examples"
# The limits on an output's mean and peak absolute error, as fractions of its range.
MEAN_TOLERANCE = 0.001
PEAK_TOLERANCE = 0.02
# Two correct INT8 implementations round some values differently, and later layers propagate the difference.
INT8_TOLERANCE_FACTOR = 10
# A gradient is discontinuous at a ReLU's input of 0 and at a tie in a max pool, so rounding can change it locally.
_PEAK_TOLERANCE_BY_OUTPUT = {"gradients": 0.2}
# The detector's score map is 0 except at its local maxima, which rounding can move within a window of this size.
_SCORE_PEAK_WINDOW = np.ones((5, 5), np.uint8)
# A batch repeats this many samples, which bounds the CPU's work. It is odd, so samples 2**k apart differ.
_DISTINCT_SAMPLE_COUNT = 3
# The roll of the samples that show a face. The remaining sample shows none.
_FACE_ROLLS_DEGREES = (0, 12)
# In pixels: the edge length of the noise that is upsampled to a test image.
_NOISE_SIZE = 12
# In gray levels. It removes flat regions, where every pooling window has a tie.
_MAX_SENSOR_NOISE = 3


class ParityCase(NamedTuple):
    inputs: NamedArrays
    expected_outputs: NamedArrays


class EngineValidationError(Error):
    """A GPU backend cannot build or run a graph, or computes wrong outputs. The message is a lowercase clause."""


def generate_test_images(count: int, height: int, width: int) -> np.ndarray:
    """Return (count, height, width, 3) uint8 images of smooth color noise, seeded by `count`."""
    noise_images = np.random.default_rng(count).integers(0, 256, (count, _NOISE_SIZE, _NOISE_SIZE, 3), np.uint8)
    return np.stack([cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC) for image in noise_images])


def build_example_input_metadata(inputs: NamedArrays) -> dict[str, str]:
    """Return the metadata entry that stores a batch of typical `inputs`, except the uint8 images."""
    examples = {name: array.tolist() for name, array in inputs.items() if array.dtype != np.uint8}
    return {EXAMPLE_INPUTS_KEY: json.dumps(examples)}


def create_parity_cases(cpu_runner: OnnxRuntimeRunner) -> list[ParityCase]:
    """Return test inputs for each of `get_test_shapes`, with the outputs that `cpu_runner` computes for them."""
    examples = json.loads(cpu_runner.metadata.get(EXAMPLE_INPUTS_KEY, "{}"))
    cases = []
    for shapes in get_test_shapes(cpu_runner):
        batch_size = next(iter(shapes.values()))[0]
        samples = [_create_sample(shapes, examples, index) for index in range(min(batch_size, _DISTINCT_SAMPLE_COUNT))]
        sample_outputs = list(map(cpu_runner.run, samples))
        cases.append(ParityCase(_repeat_samples(samples, batch_size), _repeat_samples(sample_outputs, batch_size)))
    return cases


def check_output_parity(outputs: NamedArrays, expected_outputs: NamedArrays, is_quantized: bool = False) -> None:
    """Raise `EngineValidationError` unless `outputs` match the CPU's `expected_outputs` within the tolerances."""
    for name, expected in expected_outputs.items():
        output = outputs[name]
        if output.shape != expected.shape:
            raise EngineValidationError(f"output {name} has the shape {output.shape}, but {expected.shape} on the CPU")
        errors = _compute_errors(name, output.astype(np.float32), expected.astype(np.float32))
        scale = _compute_range(expected) * (INT8_TOLERANCE_FACTOR if is_quantized else 1)
        for description, error, limit in (
            ("on average", errors.mean(), MEAN_TOLERANCE * scale),
            ("at its worst element", errors.max(), _PEAK_TOLERANCE_BY_OUTPUT.get(name, PEAK_TOLERANCE) * scale),
        ):
            # Negated so that NaN fails.
            if not error <= limit:
                raise EngineValidationError(
                    f"output {name} differs from the CPU's by {error:.3g} {description}, and the limit is {limit:.3g}"
                )


def _create_sample(shapes: InputShapes, examples: dict[str, list], index: int) -> NamedArrays:
    """Return a batch of one. An input is one of its `examples`, else an image if it has 4 axes, else ones."""
    sample = {}
    for name, (_, *shape) in shapes.items():
        if name in examples or len(shape) != 3:
            values = examples.get(name, [1])
            sample[name] = np.resize(np.array(values[index % len(values)], np.float32), (1, *shape))
        else:
            sample[name] = _create_sample_image(shape[0], shape[1], index)[None]
    return sample


def _create_sample_image(height: int, width: int, index: int) -> np.ndarray:
    image = generate_test_images(1, height, width)[0]
    if index < len(_FACE_ROLLS_DEGREES):
        image = render_face_crop(width, _FACE_ROLLS_DEGREES[index]) if height == width else render_face_frame(image)
    return cv2.add(image, np.random.default_rng(index).integers(0, _MAX_SENSOR_NOISE + 1, image.shape, np.uint8))


def _repeat_samples(samples: list[NamedArrays], batch_size: int) -> NamedArrays:
    batch = [samples[index % len(samples)] for index in range(batch_size)]
    return {name: np.concatenate([sample[name] for sample in batch]) for name in samples[0]}


def _compute_errors(name: str, output: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the absolute error of each element. A peak of an (N, H, W) score map is compared with the nearby peaks."""
    if name != "scores" or expected.ndim != 3:
        return np.abs(output - expected)
    nearby_output, nearby_expected = (
        np.stack([cv2.dilate(score_map, _SCORE_PEAK_WINDOW) for score_map in score_maps])
        for score_maps in (output, expected)
    )
    return np.maximum(output - nearby_expected, expected - nearby_output).clip(min=0)


def _compute_range(expected: np.ndarray) -> float:
    """Return the range of an output. It is at least 1 for probabilities and other outputs with no negative value."""
    minimum, maximum = float(expected.min()), float(expected.max())
    return max(maximum, 0) - minimum if minimum < 0 else max(1, maximum - minimum)
