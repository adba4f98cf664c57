"""Animated PNG and WebP files, and multi-page TIFF files."""

import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, TiffImagePlugin

import sdk
from sdk.media.conversion import TRANSPARENT_FILL_VALUE
from sdk.media.formats import is_still_image
from sdk.media.frame_input import load_frame
from sdk.media.video_reader import read_video
from tests.support.cli import invoke_run_command, read_face_records
from tests.support.samples import load_sample_image

FRAMES = [load_sample_image(person, 0) for person in "abc"]
IMAGES = [Image.fromarray(frame[..., ::-1].copy()) for frame in FRAMES]
THUMBNAIL_TAGS = {ExifTags.Base.NewSubfileType: 1}


def write_animation(path, images, **options):
    images[0].save(path, save_all=True, append_images=images[1:], lossless=True, exact=True, method=0, **options)
    return path


def write_tiff(path, *pages):
    """Each page is an image, and its options for `Image.save`."""
    contents = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(contents) as file:
        for image, options in pages:
            image.save(file, "TIFF", **options)
            file.newFrame()
    path.write_bytes(contents.getvalue())
    return path


def assert_frames_equal(records, expected_frames):
    for record, expected in zip(records, expected_frames, strict=True):
        assert np.array_equal(record.frame, expected)


@pytest.mark.parametrize(
    ("suffix", "expected_times"), [("png", [0, 0.04, 0.54]), ("webp", [0, 0.04, 0.54]), ("tiff", [0, 1, 2])]
)
def test_read_video_yields_every_frame_with_its_time(tmp_path, suffix, expected_times):
    records = list(read_video(write_animation(tmp_path / f"image.{suffix}", IMAGES, duration=[40, 500, 40])))
    assert_frames_equal(records, FRAMES)
    assert [record.time for record in records] == pytest.approx(expected_times)
    assert [(record.number, record.total) for record in records] == [(0, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
def test_read_image_rejects_multiple_frames(tmp_path, suffix):
    assert is_still_image(write_animation(tmp_path / f"still.{suffix}", IMAGES[:1]))
    with pytest.raises(sdk.Error, match="may show other people.*Frontalizer.stream"):
        load_frame(write_animation(tmp_path / f"image.{suffix}", IMAGES))


def test_read_video_yields_every_big_tiff_page(tmp_path):
    assert_frames_equal(read_video(write_animation(tmp_path / "image.tiff", IMAGES, big_tiff=True)), FRAMES)


def test_is_still_image_finds_animation_chunk_after_long_metadata(tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", "x" * 1000)
    assert not is_still_image(write_animation(tmp_path / "image.png", IMAGES, pnginfo=metadata))


def test_run_finds_person_in_each_frame(tmp_path):
    (tmp_path / "input").mkdir()
    paths = [write_animation(tmp_path / "input" / f"image.{suffix}", IMAGES) for suffix in ("png", "tiff", "webp")]
    assert invoke_run_command(tmp_path / "input", "-o", tmp_path / "output", "--best", "--threads=1") == 0
    records = read_face_records(tmp_path / "output")
    expected = [(str(path), index) for path in paths for index in range(3)]
    assert sorted((record["source"], record["frame"]) for record in records) == expected


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_read_video_fills_transparent_pixels(tmp_path, suffix):
    images = [image.convert("RGBA") for image in IMAGES[:2]]
    images[1].paste((255, 0, 0, 0), (0, 0, 64, 64))
    _, record = read_video(write_animation(tmp_path / f"image.{suffix}", images))
    assert (record.frame[:64, :64] == TRANSPARENT_FILL_VALUE).all()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@pytest.mark.parametrize(("suffix", "fraction"), [("png", 0.5), ("tiff", 0.5), ("tiff", 0.8)])
def test_read_video_raises_after_frames_of_truncated_file(tmp_path, suffix, fraction):
    path = write_animation(tmp_path / f"image.{suffix}", IMAGES, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    records = []
    with pytest.raises(sdk.Error, match="damaged"):
        records.extend(read_video(path))
    assert_frames_equal(records, FRAMES[: int(3 * fraction)])


def test_read_video_converts_each_tiff_page_separately(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    gray_image = IMAGES[2].convert("L").crop((0, 0, 100, 60))
    path = write_tiff(
        tmp_path / "image.tiff",
        (Image.fromarray(FRAMES[0]), {"icc_profile": swapped_profile}),
        (IMAGES[1].rotate(180), {"tiffinfo": {ExifTags.Base.Orientation: 3}}),
        (gray_image, {}),
    )
    for record, expected in zip(read_video(path), [*FRAMES[:2], load_frame(gray_image)], strict=True):
        assert np.abs(record.frame.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    "pages",
    [
        [(IMAGES[0], {}), (IMAGES[0].resize((40, 30)), {"tiffinfo": THUMBNAIL_TAGS})],
        [(IMAGES[0].reduce(4), {"tiffinfo": THUMBNAIL_TAGS}), (IMAGES[0], {})],
        [(IMAGES[0], {}), (IMAGES[0].reduce(2), {}), (IMAGES[0].resize((37, 37)), {"compression": "jpeg"})],
    ],
    ids=["thumbnail", "thumbnail first", "untagged pyramid"],
)
def test_tiff_with_reduced_copies_is_still_image(tmp_path, pages):
    path = write_tiff(tmp_path / "image.tiff", *pages)
    assert is_still_image(path)
    assert np.array_equal(load_frame(path), FRAMES[0])


def test_tiff_with_undecodable_mask_is_still_image(tmp_path):
    mask_options = {"tiffinfo": {ExifTags.Base.NewSubfileType: 4}}
    path = write_tiff(tmp_path / "image.tiff", (IMAGES[0], {}), (Image.new("1", IMAGES[0].size), mask_options))
    # PhotometricInterpretation 4 is a transparency mask, which Pillow neither writes nor reads.
    gray_tag, mask_tag = (
        struct.pack("<HHII", ExifTags.Base.PhotometricInterpretation, 3, 1, value) for value in (1, 4)
    )
    path.write_bytes(path.read_bytes().replace(gray_tag, mask_tag))
    assert mask_tag in path.read_bytes()
    assert np.array_equal(load_frame(path), FRAMES[0])


def test_read_video_yields_smaller_tiff_page_of_another_person(tmp_path):
    images = [IMAGES[0], IMAGES[0].reduce(2), IMAGES[1].reduce(2), IMAGES[1].reduce(4)]
    records = read_video(write_animation(tmp_path / "image.tiff", images))
    assert_frames_equal(records, [FRAMES[0], load_frame(images[2])])
