"""An image decodes to the same pixels in every encoding, and an invalid file raises an error that names the cause."""

import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

import sdk
from sdk.media.conversion import TRANSPARENT_FILL_VALUE
from sdk.media.frame_input import load_frame
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY, load_sample_image

BGR_IMAGE = load_sample_image("a", 45)[:230]
IMAGE_HEIGHT, IMAGE_WIDTH = BGR_IMAGE.shape[:2]
PILLOW_IMAGE = Image.fromarray(BGR_IMAGE[..., ::-1].copy())
GRAY_IMAGE = np.asarray(PILLOW_IMAGE.convert("L"))
FORMAT_NAMES = ["jpeg", "png", "webp", "tiff", "bmp"]
DEFAULT_SAVE_OPTIONS = {"jpeg": {"quality": 98}, "webp": {"lossless": True, "method": 0}}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_BLUE_SWAPPED_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
# From the upright image to the stored one, for each value of the EXIF orientation tag.
STORAGE_TRANSFORMS = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


def encode_image(image, format_name, **options):
    file = io.BytesIO()
    image.save(file, format_name, **DEFAULT_SAVE_OPTIONS.get(format_name, {}) | options)
    return file.getvalue()


def encode_with_declared_size(format_name, width, height):
    """Return a small file whose header declares `width` and `height`. Decoding its pixels would fail."""
    contents = encode_image(PILLOW_IMAGE, format_name)
    if format_name == "png":
        header = b"IHDR" + struct.pack(">II", width, height) + contents[24:29]
        return contents[:12] + header + struct.pack(">I", zlib.crc32(header)) + contents[33:]
    if format_name == "jpeg":
        original_size = struct.pack(">HH", IMAGE_HEIGHT, IMAGE_WIDTH)
        return contents.replace(original_size, struct.pack(">HH", height, width), 1)[:2000]
    if format_name == "webp":
        return contents[:21] + struct.pack("<I", width - 1 | height - 1 << 14) + contents[25:]
    if format_name == "bmp":
        return contents[:18] + struct.pack("<II", width, height) + contents[26:]
    for tag, original, declared in (
        (ExifTags.Base.ImageWidth, IMAGE_WIDTH, width),
        (ExifTags.Base.ImageLength, IMAGE_HEIGHT, height),
    ):
        contents = contents.replace(*(struct.pack("<HHII", tag, 4, 1, value) for value in (original, declared)))
    return contents


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def assert_images_close(frame, expected, tolerance=1.5):
    """`tolerance` bounds the mean absolute difference, in gray levels."""
    assert frame.shape == expected.shape
    assert np.abs(frame.astype(int) - expected).mean() < tolerance


@pytest.fixture(scope="module")
def load_as_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")

    def write_and_load(contents, file_name="image.jpg"):
        (directory / file_name).write_bytes(contents)
        return load_frame(directory / file_name)

    return write_and_load


@pytest.mark.parametrize(
    "file_name", ["Zoë 写真.PNG", "with space.Jpeg", "no suffix", os.fsdecode(b"caf\xe9.jpg")], ids=ascii
)
def test_read_image_accepts_any_file_name(frontalizer, tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes((SAMPLE_FACE_DIRECTORY / "a_45.jpg").read_bytes())
    assert np.array_equal(frontalizer(str(path))[0].image, frontalizer(load_sample_image("a", 45))[0].image)


@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
@pytest.mark.parametrize("encoding", ["jpeg", "png", "webp", "tiff", "compressed tiff"])
def test_read_image_applies_exif_orientation(load_as_file, encoding, orientation):
    upright_image = cv2.resize(BGR_IMAGE, (640, 400))
    stored_image = Image.fromarray(STORAGE_TRANSFORMS[orientation](upright_image)[..., ::-1].copy())
    options = {"compression": "packbits"} if "compressed" in encoding else {"compress_level": 0}
    contents = encode_image(stored_image, encoding.split()[-1], exif=create_exif(orientation), **options)
    assert_images_close(load_as_file(contents), upright_image)
    assert_images_close(load_frame(Image.open(io.BytesIO(contents))), upright_image)


@pytest.mark.parametrize(
    ("format_name", "mode"),
    [(format_name, mode) for format_name in FORMAT_NAMES for mode in ("RGB", "L")]
    + [(format_name, mode) for format_name in FORMAT_NAMES[1:] for mode in ("RGBA", "P")]
    + [("png", "LA"), ("tiff", "LA"), ("jpeg", "CMYK"), ("tiff", "CMYK"), ("tiff", "LAB")],
)
def test_read_image_converts_color_mode(load_as_file, format_name, mode):
    image = PILLOW_IMAGE.quantize() if mode == "P" else PILLOW_IMAGE.convert(mode)
    expected = np.dstack([GRAY_IMAGE] * 3) if mode in ("L", "LA") else BGR_IMAGE
    assert_images_close(load_as_file(encode_image(image, format_name)), expected, tolerance=3)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("image", [BGR_IMAGE, GRAY_IMAGE], ids=["color", "gray"])
def test_read_image_converts_16_bit_samples(load_as_file, suffix, image):
    assert np.array_equal(load_as_file(cv2.imencode(suffix, image.astype(np.uint16) * 257)[1]), load_frame(image))


def test_read_image_returns_primary_mpo_image(load_as_file):
    second_image = PILLOW_IMAGE.rotate(180)
    contents = encode_image(PILLOW_IMAGE, "mpo", save_all=True, append_images=[second_image], quality=98)
    assert_images_close(load_as_file(contents), BGR_IMAGE)


@pytest.mark.parametrize("format_name", FORMAT_NAMES[:4])
def test_read_image_applies_icc_profile(load_as_file, format_name):
    swapped_contents = encode_image(Image.fromarray(BGR_IMAGE), format_name, icc_profile=RED_BLUE_SWAPPED_PROFILE)
    assert_images_close(load_as_file(swapped_contents), BGR_IMAGE)
    srgb_frame = load_as_file(encode_image(PILLOW_IMAGE, format_name, icc_profile=SRGB_PROFILE))
    assert np.array_equal(srgb_frame, load_as_file(encode_image(PILLOW_IMAGE, format_name)))


@pytest.mark.parametrize("orientation", [1, 6])
def test_icc_lookup_table_matches_direct_conversion(orientation):
    """The full image is large enough to use the lookup table, and its halves are not."""
    noise = np.random.default_rng(0).integers(0, 9, (1000, 1100, 3), np.uint8)
    large_image = cv2.add(cv2.resize(BGR_IMAGE, (1100, 1000)), noise)
    large_image[::7, ::5] = 0

    def convert_pixels(pixels):
        image = Image.fromarray(STORAGE_TRANSFORMS[orientation](pixels).copy())
        image.info["icc_profile"] = RED_BLUE_SWAPPED_PROFILE
        image.getexif()[ExifTags.Base.Orientation] = orientation
        return load_frame(image)

    frame = convert_pixels(large_image)
    assert np.array_equal(frame, np.vstack([convert_pixels(large_image[:500]), convert_pixels(large_image[500:])]))
    assert_images_close(frame, large_image)


@pytest.mark.parametrize("lossless", [False, True])
def test_read_image_decodes_webp_identically_to_pillow(load_as_file, lossless):
    contents = encode_image(PILLOW_IMAGE, "webp", lossless=lossless)
    assert np.array_equal(load_as_file(contents), load_frame(Image.open(io.BytesIO(contents))))


@pytest.mark.parametrize("options", [{"exif": b"Exif\0\0broken"}, {"icc_profile": b"broken"}, {"progressive": True}])
def test_read_image_ignores_corrupt_metadata_and_trailing_bytes(load_as_file, options):
    contents = encode_image(PILLOW_IMAGE, "jpeg", **options) + b"a motion photo's video"
    assert_images_close(load_as_file(contents), BGR_IMAGE)


@pytest.mark.parametrize("format_name", ["png", "webp", "tiff"])
def test_read_image_fills_transparent_pixels(load_as_file, frontalizer, format_name):
    two_faces = Image.fromarray(np.hstack([BGR_IMAGE, BGR_IMAGE])[..., ::-1].copy())
    two_faces.putalpha(Image.fromarray(np.hstack([np.full_like(GRAY_IMAGE, 255), np.zeros_like(GRAY_IMAGE)])))
    frame = load_as_file(encode_image(two_faces, format_name, exact=True))
    assert np.array_equal(frame[:, :IMAGE_WIDTH], BGR_IMAGE)
    assert (frame[:, IMAGE_WIDTH:] == TRANSPARENT_FILL_VALUE).all()
    assert len(frontalizer(frame)) == 1


def test_read_image_fills_transparent_palette_entry(load_as_file):
    image = PILLOW_IMAGE.quantize()
    transparent_pixels = load_as_file(encode_image(image, "png", transparency=3))[np.asarray(image) == 3]
    assert np.unique(transparent_pixels).tolist() == [TRANSPARENT_FILL_VALUE]


def test_read_image_treats_all_zero_alpha_as_padding(load_as_file):
    bgrx_image = np.dstack([BGR_IMAGE, np.zeros_like(GRAY_IMAGE)])
    assert np.array_equal(load_as_file(cv2.imencode(".png", bgrx_image)[1]), BGR_IMAGE)


@pytest.mark.parametrize(
    ("contents", "file_name", "expected_message"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "renamed.jpg", "damaged.*HEIC"),
        (b"\0\0\0\x1cftypmif1\0\0\0\0mif1avifmiaf", "image.avif", "damaged.*AVIF"),
        (b"\0\0\0\x18ftypcrx \0\0\0\x01crx isom", "image.CR3", "camera raw format"),
        (b"\xff\x0a\xfa\x1f", "image.jxl", "JPEG XL format"),
        (encode_image(PILLOW_IMAGE, "pdf"), "scan.pdf", "PDF format"),
        (encode_image(PILLOW_IMAGE, "tiff"), "image.NEF", "camera raw format"),
        (encode_image(PILLOW_IMAGE.convert("F"), "tiff"), "image.tif", "no fixed range"),
        (b"<html>Not found</html>", "image.jpg", "not a JPEG"),
        (b"\0\0\0\x20ftypisom", "clip.mp4", "is a video"),
        (b"", "image.jpg", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_image_rejects_unsupported_file(load_as_file, contents, file_name, expected_message):
    with pytest.raises(sdk.Error, match=f"{file_name}.*{expected_message}"):
        load_as_file(contents, file_name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
@pytest.mark.parametrize("edge_length", [10_001, 16_000])
def test_read_image_rejects_oversized_image_from_header(load_as_file, format_name, edge_length):
    with pytest.raises(sdk.Error, match="limit is 100 megapixels"):
        load_as_file(encode_with_declared_size(format_name, edge_length, edge_length))


WARNING_CHECK_SCRIPT = """
import sys, sdk, PIL.Image
for path in sys.argv[1:]:
    try:
        print(len(sdk.frontalize(path)))
    except sdk.Error as error:
        print("limit is 100" in str(error))
try:
    PIL.Image.open(path)
except PIL.Image.DecompressionBombWarning:
    print("warned")
"""


def test_read_image_suppresses_only_its_own_pillow_warnings(tmp_path):
    """Runs in a subprocess, because pytest replaces the SDK's warning filter with its own."""
    truncated_exif = b"Exif\0\0II*\0\x08\0\0\0\x05\0cut"
    contents_by_name = {"exif": encode_image(PILLOW_IMAGE, "jpeg", exif=truncated_exif)}
    contents_by_name |= {name: encode_with_declared_size(name, 11_000, 11_000) for name in FORMAT_NAMES}
    for name, contents in contents_by_name.items():
        (tmp_path / name).write_bytes(contents)
    paths = [tmp_path / name for name in contents_by_name]
    command = [sys.executable, "-W", "error", "-c", WARNING_CHECK_SCRIPT, *paths]
    assert subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).split() == ["1", *["True"] * 5, "warned"]


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
@pytest.mark.parametrize("fraction", [0.001, 0.02, 0.5, 0.98])
def test_read_image_rejects_truncated_file(load_as_file, format_name, fraction):
    contents = encode_image(PILLOW_IMAGE, format_name)
    with pytest.raises(sdk.Error, match="damaged"):
        load_as_file(contents[: int(fraction * len(contents))])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
@given(byte_by_offset=st.dictionaries(st.integers(0, 260), st.integers(0, 255), min_size=1, max_size=4))
def test_read_image_returns_frame_or_sdk_error_for_corrupt_bytes(load_as_file, format_name, byte_by_offset):
    contents = bytearray(encode_image(PILLOW_IMAGE.resize((24, 20)), format_name, exif=create_exif(6)))
    for offset, byte in byte_by_offset.items():
        contents[offset] = byte
    try:
        frame = load_as_file(contents)
    except sdk.Error as error:
        assert "image.jpg" in str(error)
    else:
        assert frame.dtype == np.uint8 and frame.shape[2] == 3 and frame.flags.c_contiguous
