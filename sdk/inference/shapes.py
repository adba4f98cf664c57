"""The input shapes that a GPU backend must support."""

from typing import NamedTuple

from sdk.common.batching import MAX_BATCH_SIZE
from sdk.inference.onnx_runtime import OnnxRuntimeRunner

InputShapes = dict[str, tuple[int, ...]]

# The minimum, optimal and maximum length of a dynamic image axis, in pixels, and of the batch axis.
IMAGE_SIZES = (32, 256, 768)
BATCH_SIZES = (1, 1, MAX_BATCH_SIZE)
# The batch size, and the height and width of a dynamic image, in each case of the parity check.
_TEST_SIZES = ((1, (192, 352)), (MAX_BATCH_SIZE, (160, 96)))


class ShapeProfile(NamedTuple):
    """A TensorRT optimization profile. An engine accepts `minimum` to `maximum`, and is tuned for `optimal`."""

    minimum: InputShapes
    optimal: InputShapes
    maximum: InputShapes


def get_shape_profile(runner: OnnxRuntimeRunner) -> ShapeProfile:
    sizes = zip(BATCH_SIZES, IMAGE_SIZES, strict=True)
    return ShapeProfile(*(_resolve_shapes(runner, batch_size, (size, size)) for batch_size, size in sizes))


def get_test_shapes(runner: OnnxRuntimeRunner) -> list[InputShapes]:
    """Return the parity check's shapes: one face and a full batch, or a landscape and a portrait frame."""
    return [_resolve_shapes(runner, *sizes) for sizes in _TEST_SIZES]


def _resolve_shapes(runner: OnnxRuntimeRunner, batch_size: int, image_size: tuple[int, int]) -> InputShapes:
    """`image_size` is the height and width, which are axes 1 and 2 of an image input."""
    # A model with a dynamic image size runs one image at a time, which bounds the memory.
    if any(None in shape[1:] for shape in runner.input_shapes.values()):
        batch_size = 1
    dynamic_lengths = (batch_size, *image_size)
    return {
        name: tuple(length or dynamic_lengths[min(axis, 2)] for axis, length in enumerate(shape))
        for name, shape in runner.input_shapes.items()
    }
