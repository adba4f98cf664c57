"""HDR and wide-gamut video is converted to sRGB."""

import av
import numpy as np
import pytest

from sdk.media.video_reader import read_video

BT2020_MATRIX = 9


def encode_solid_video(path, rgb_signal, primaries, transfer):
    """Encode two 10-bit frames of one color, whose components are in 0..1."""
    red, green, blue = rgb_signal
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    levels = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "qp": "1"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 320, 240, "yuv420p10le"
        context.colorspace, context.color_primaries, context.color_trc = BT2020_MATRIX, primaries, transfer
        for _ in range(2):
            frame = av.VideoFrame(context.width, context.height, context.pix_fmt)
            for plane, level in zip(frame.planes, levels, strict=True):
                plane.update(np.full(plane.buffer_size // 2, round(level), "<u2").tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("primaries", "transfer", "rgb_signal", "expected_rgb"),
    [
        (1, 1, (0.8, 0.4, 0.2), (204, 102, 51)),
        # Display P3.
        (12, 13, (200 / 255, 100 / 255, 50 / 255), (215, 93, 31)),
        # BT.2408 puts an 18% gray card at 38% of the PQ and HLG signals: 26 of diffuse white's 203 nits.
        (9, 16, (0.38, 0.38, 0.38), (100, 100, 100)),
        (9, 18, (0.38, 0.38, 0.38), (100, 100, 100)),
        # Diffuse white is at 58% of PQ and 75% of HLG, and leaves headroom for highlights.
        (9, 16, (0.58, 0.58, 0.58), (231, 231, 231)),
        (9, 18, (0.75, 0.75, 0.75), (231, 231, 231)),
        # BT.2020's red is outside sRGB.
        (9, 18, (1, 0, 0), (255, 0, 0)),
    ],
)
def test_read_video_converts_color_space_to_srgb(tmp_path, primaries, transfer, rgb_signal, expected_rgb):
    _, record = read_video(encode_solid_video(tmp_path / "clip.mov", rgb_signal, primaries, transfer))
    assert np.abs(record.frame[..., ::-1].astype(int) - expected_rgb).max() <= 4
