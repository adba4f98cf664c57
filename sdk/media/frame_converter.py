"""Converting a decoded video frame to an upright BGR array in sRGB, with square pixels."""

from typing import NamedTuple

import av
import av.filter
import cv2
import numpy as np

from sdk.media.cicp import build_cicp_transform
from sdk.media.ffmpeg_log import capture_ffmpeg_log

# A pixel aspect ratio beyond this or its reciprocal is invalid, and one within the tolerance of 1 is square.
_MAX_PIXEL_ASPECT_RATIO = 4
_PIXEL_ASPECT_RATIO_TOLERANCE = 0.02


class _Conversion(NamedTuple):
    width: int
    height: int
    pixel_format: str
    colorspace: int
    color_range: int
    color_primaries: int
    transfer_characteristics: int
    output_width: int


class FrameConverter:
    """Converts the frames of `stream` in order, each with its own size and color space."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec_context = stream.codec_context
        self._conversion: _Conversion | None = None
        self._initial_codec_ratio = self._codec_context.sample_aspect_ratio
        self._container_ratio = stream.sample_aspect_ratio
        self._width_scale = 1.0
        self._display_matrix: np.ndarray | None = None

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `frame` as (H, W, 3) BGR uint8."""
        if frame.key_frame or self._display_matrix is None:
            self._width_scale = self._get_width_scale()
        if self._display_matrix is None:
            self._display_matrix = _read_display_matrix(frame)
        output_width = max(1, round(frame.width * self._width_scale))
        conversion = _Conversion(
            frame.width,
            frame.height,
            frame.format.name,
            int(frame.colorspace),
            int(frame.color_range),
            int(frame.color_primaries),
            int(frame.color_trc),
            output_width,
        )
        with capture_ffmpeg_log():
            if conversion != self._conversion:
                self._conversion, self._graph = conversion, _create_filter_graph(conversion)
                self._srgb_transform = build_cicp_transform(
                    conversion.color_primaries, conversion.transfer_characteristics
                )
            self._graph.vpush(frame)
            image = self._graph.vpull().to_ndarray()
        if self._srgb_transform:
            image = self._srgb_transform.convert_frame(image)
        return np.ascontiguousarray(_apply_display_matrix(image, self._display_matrix))

    def _get_width_scale(self) -> float:
        """Return the pixel aspect ratio. The container's overrides the codec's, until the codec's changes."""
        codec_ratio = self._codec_context.sample_aspect_ratio
        is_changed = codec_ratio and self._initial_codec_ratio and codec_ratio != self._initial_codec_ratio
        ratio = float((codec_ratio if is_changed else self._container_ratio or codec_ratio) or 1)
        is_valid = 1 / _MAX_PIXEL_ASPECT_RATIO <= ratio <= _MAX_PIXEL_ASPECT_RATIO
        return ratio if is_valid and abs(ratio - 1) >= _PIXEL_ASPECT_RATIO_TOLERANCE else 1


def _create_filter_graph(conversion: _Conversion) -> av.filter.Graph:
    """A graph reuses released buffers. `VideoFrame.reformat` allocates each one, which triples the time at 1080p."""
    graph = av.filter.Graph()
    graph.threads = 1
    source_arguments = (
        f"video_size={conversion.width}x{conversion.height}:pix_fmt={conversion.pixel_format}:time_base=1/1"
        f":colorspace={conversion.colorspace}:range={conversion.color_range}"
    )
    graph.link_nodes(
        graph.add("buffer", source_arguments),
        graph.add("scale", f"w={conversion.output_width}:h={conversion.height}:flags=bicubic"),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _read_display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Return the (2, 2) matrix that maps a stored row vector x, y to a displayed one, up to scale."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if side_data is None else np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Rotate `image` by the nearest multiple of 90 degrees, and mirror it if `matrix` does."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image, matrix = cv2.transpose(image), matrix[::-1]
    if matrix[0, 0] < 0:
        image = cv2.flip(image, 1)
    return cv2.flip(image, 0) if matrix[1, 1] < 0 else image
