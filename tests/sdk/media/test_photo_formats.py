"""HEIC, AVIF and GIF files."""

import io
import struct
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

import sdk
from sdk.media.conversion import TRANSPARENT_FILL_VALUE
from sdk.media.formats import is_still_image
from sdk.media.frame_input import load_frame
from tests.support.samples import REPOSITORY_ROOT, load_sample_image

BGR_IMAGE = load_sample_image("a", 45)[64:160, 64:192]
PILLOW_IMAGE = Image.fromarray(BGR_IMAGE[..., ::-1].copy())
HEIC_OPTIONS = {"quality": 90, "enc_params": {"preset": "ultrafast"}}


def encode_image(image, format_name, **options):
    file = io.BytesIO()
    if format_name == "heic":
        heif_file = pillow_heif.from_bytes(image.mode, image.size, image.tobytes())
        heif_file.save(file, **HEIC_OPTIONS, **options)
    else:
        image.save(file, format_name, quality=95, speed=10, **options)
    return file.getvalue()


def assert_images_close(frame, expected, tolerance=3):
    assert frame.shape == expected.shape
    assert np.abs(frame.astype(int) - expected).mean() < tolerance


@pytest.fixture
def load_as_file(tmp_path):
    def write_and_load(contents):
        (tmp_path / "image.jpg").write_bytes(contents)
        return load_frame(tmp_path / "image.jpg")

    return write_and_load


@pytest.mark.parametrize("format_name", ["heic", "avif", "gif"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_read_image_decodes_format(load_as_file, format_name, mode):
    image = PILLOW_IMAGE.convert(mode)
    assert_images_close(load_as_file(encode_image(image, format_name)), np.asarray(image.convert("RGB"))[..., ::-1])


@pytest.mark.parametrize("format_name", ["heic", "avif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_read_image_applies_container_orientation_once(load_as_file, format_name, orientation):
    image = PILLOW_IMAGE.copy()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    contents = encode_image(image, format_name, exif=image.getexif().tobytes())
    assert b"irot" in contents or b"imir" in contents
    assert_images_close(load_as_file(contents), np.asarray(ImageOps.exif_transpose(image))[..., ::-1])


@pytest.mark.parametrize("format_name", ["heic", "avif"])
def test_read_image_applies_icc_profile(load_as_file, format_name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    contents = encode_image(Image.fromarray(BGR_IMAGE), format_name, icc_profile=swapped_profile)
    assert_images_close(load_as_file(contents), BGR_IMAGE)


@pytest.mark.parametrize("format_name", ["heic", "avif"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "stored_color", "expected_color"),
    [
        (1, 13, (200, 100, 50), (200, 100, 50)),
        # Display P3.
        (12, 13, (200, 100, 50), (215, 93, 31)),
        # BT.2408 puts an 18% gray card at 38% of the PQ and HLG signals: 26 of diffuse white's 203 nits.
        (9, 16, (97, 97, 97), (100, 100, 100)),
        (9, 18, (97, 97, 97), (100, 100, 100)),
    ],
)
def test_read_image_applies_code_points(load_as_file, format_name, primaries, transfer, stored_color, expected_color):
    contents = bytearray(encode_image(Image.new("RGB", (64, 64), stored_color), format_name))
    struct.pack_into(">HH", contents, contents.index(b"colrnclx") + 8, primaries, transfer)
    assert np.abs(load_as_file(contents)[..., ::-1].astype(int) - expected_color).max() <= 3


@pytest.mark.parametrize("mode", ["RGB;16", "I;16"])
def test_read_image_converts_10_bit_heic(load_as_file, mode):
    pixels = np.asarray(PILLOW_IMAGE.convert("RGB" if mode == "RGB;16" else "L"))
    file = io.BytesIO()
    pillow_heif.from_bytes(mode, PILLOW_IMAGE.size, (pixels.astype("<u2") * 257).tobytes()).save(file, **HEIC_OPTIONS)
    assert pillow_heif.open_heif(file).info["bit_depth"] == 10
    assert_images_close(load_as_file(file.getvalue()), load_frame(Image.fromarray(pixels)))


@pytest.mark.parametrize(
    ("format_name", "mode"), [("heic", "RGBA"), ("heic", "RGBa"), ("avif", "RGBA"), ("gif", "RGBA")]
)
def test_read_image_fills_transparent_pixels(load_as_file, format_name, mode):
    image = PILLOW_IMAGE.convert("RGBA")
    image.paste((255, 0, 0, 0), (64, 0, 128, 96))
    frame = load_as_file(encode_image(image.convert(mode), format_name))
    assert_images_close(frame[:, :56], BGR_IMAGE[:, :56], tolerance=4)
    assert (frame[:, 72:] == TRANSPARENT_FILL_VALUE).all()


def test_read_image_returns_primary_heic_image(load_as_file):
    heif_file = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    heif_file.add_from_pillow(PILLOW_IMAGE)
    file = io.BytesIO()
    heif_file.save(file, primary_index=1, **HEIC_OPTIONS)
    assert_images_close(load_as_file(file.getvalue()), BGR_IMAGE)


@pytest.mark.parametrize("format_name", ["gif", "avif"])
def test_animation_is_video_and_not_image(tmp_path, format_name):
    path = tmp_path / f"image.{format_name}"
    path.write_bytes(encode_image(PILLOW_IMAGE, format_name))
    assert is_still_image(path)
    path.write_bytes(
        encode_image(Image.new("RGB", (128, 96)), format_name, save_all=True, append_images=[PILLOW_IMAGE])
    )
    assert not is_still_image(path)
    with pytest.raises(sdk.Error, match="is an animation.*Frontalizer.stream"):
        load_frame(path)


@pytest.mark.parametrize("format_name", ["gif", "avif"])
def test_stream_reads_every_frame_of_animation(frontalizer, tmp_path, format_name):
    first_image, *other_images = (Image.new("RGB", (64, 64), (level,) * 3) for level in (50, 100, 150))
    path = tmp_path / f"animation.{format_name}"
    path.write_bytes(encode_image(first_image, format_name, save_all=True, append_images=other_images, duration=100))
    assert [frame.mean() for frame, _ in frontalizer.stream(path)] == pytest.approx([50, 100, 150], abs=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("format_name", ["heic", "avif", "gif"])
def test_read_image_rejects_oversized_image_from_header(load_as_file, format_name):
    contents = bytearray(encode_image(PILLOW_IMAGE, format_name))
    if format_name == "gif":
        struct.pack_into("<HH", contents, 6, 11_000, 11_000)
    else:
        struct.pack_into(">II", contents, contents.index(b"ispe") + 8, 11_000, 11_000)
    with pytest.raises(sdk.Error, match="limit is 100 megapixels"):
        load_as_file(contents)


@pytest.mark.parametrize("format_name", ["heic", "avif", "gif"])
def test_read_image_rejects_truncated_file(load_as_file, format_name):
    contents = encode_image(PILLOW_IMAGE, format_name)
    for fraction in (0.02, 0.5, 0.98):
        with pytest.raises(sdk.Error, match="damaged"):
            load_as_file(contents[: int(fraction * len(contents))])


@pytest.mark.skipif(int(Image.__version__.split(".")[0]) < 13, reason="Pillow has the AVIF limit from version 13")
def test_read_image_names_pillow_limit_for_large_avif(load_as_file, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 128 * 96)
    with pytest.raises(sdk.Error, match="Pillow's AVIF limit of 6144 pixels"):
        load_as_file(encode_image(PILLOW_IMAGE, "avif"))


PILLOW_STATE_SCRIPT = """
import sys, PIL.Image
from sdk.media.frame_input import load_frame
assert "pillow_heif" not in sys.modules
assert load_frame(sys.argv[1]).shape == (96, 128, 3)
assert ".heic" not in PIL.Image.registered_extensions()
"""


def test_heic_plugin_is_imported_lazily_and_not_registered(tmp_path):
    (tmp_path / "image.heic").write_bytes(encode_image(PILLOW_IMAGE, "heic"))
    subprocess.run(
        [sys.executable, "-c", PILLOW_STATE_SCRIPT, tmp_path / "image.heic"], cwd=REPOSITORY_ROOT, check=True
    )
