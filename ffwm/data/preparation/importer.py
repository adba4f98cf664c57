"""Importing each kind of source into a prepared dataset: images, Multi-PIE views and videos."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ffwm.data.manifest import LabeledImage
from ffwm.data.preparation.bundled_labeler import BundledLabeler
from ffwm.data.preparation.multipie import MultiPieView, find_upstream_mask, is_upstream_crop
from ffwm.data.preparation.teacher_labeler import TeacherLabeler
from sdk.geometry.pose import estimate_pose
from sdk.media.image_reader import read_image
from sdk.media.image_writer import write_png
from sdk.media.video_reader import read_video

_MASK_DIRECTORY_NAME = "masks"
_FRAME_DIRECTORY_NAME = "frames"
# The file name prefix of a capture group: up to the first underscore, or Pointing'04's person and series, or empty.
_CAPTURE_GROUP_PATTERN = re.compile(r"[^_]*_|person\d{3}|")
# The width of the bins of yaw and pitch from which a video contributes one frame each.
_POSE_BIN_DEGREES = 8
_SHARPNESS_CROP_SIZE = (64, 64)


class SourceImporter:
    """Labels sources, and writes their person masks and selected video frames under `output_directory`.

    Each `import_` method names the files that it writes after `output_stem`, and returns an empty list for a source
    without a face.
    """

    def __init__(self, labeler: TeacherLabeler | BundledLabeler, output_directory: Path) -> None:
        self._labeler = labeler
        self._output_directory = output_directory

    def import_image(self, path: Path, person: str, output_stem: str) -> list[LabeledImage]:
        image = read_image(path)
        if (labels := self._labeler.label_faces(image)) is None:
            return []
        mask = self._labeler.segment_person(image, labels.landmarks)
        mask_path = self._write_image(_MASK_DIRECTORY_NAME, output_stem, mask)
        capture_group = _CAPTURE_GROUP_PATTERN.findall(path.name)[0] if person else ""
        return [LabeledImage(path.resolve(), mask_path, person, capture_group, *labels)]

    def import_multipie_view(self, view: MultiPieView, output_stem: str) -> list[LabeledImage]:
        """Label the well-lit image of `view`, and copy its labels to the images under every light."""
        return [
            replace(
                well_lit_image,
                path=path.resolve(),
                mask_path=find_upstream_mask(path.resolve()) or well_lit_image.mask_path,
                capture_group=f"{view.session}_{light}",
                is_test_split=view.is_test_split,
                is_frontal_view=view.yaw == 0,
                is_paper_crop=is_upstream_crop(path),
            )
            for well_lit_image in self.import_image(view.well_lit_path, f"multipie-{view.person}", output_stem)
            for light, path in view.paths_by_light.items()
        ]

    def import_video(self, path: Path, person: str, output_stem: str) -> list[LabeledImage]:
        images = []
        for index, crop in enumerate(self._select_video_crops(path)):
            frame_stem = f"{output_stem}-{index}"
            frame_path = self._write_image(_FRAME_DIRECTORY_NAME, frame_stem, crop)
            images += self.import_image(frame_path, person, frame_stem)
        return [replace(image, capture_group=path.name) for image in images]

    def _select_video_crops(self, path: Path) -> list[np.ndarray]:
        """Return the sharpest face in each bin of yaw and pitch, cropped with a margin of one face height."""
        sharpness_by_bin: dict[tuple[int, int], float] = {}
        crop_by_bin: dict[tuple[int, int], np.ndarray] = {}
        for record in read_video(path):
            frame = record.frame
            if (labels := self._labeler.label_faces(frame)) is None:
                continue
            x0, y0, x1, y1 = labels.box.clip(0).astype(int)
            face = cv2.resize(frame[y0:y1, x0:x1], _SHARPNESS_CROP_SIZE, interpolation=cv2.INTER_AREA)
            sharpness = float(cv2.Laplacian(face, cv2.CV_32F).std())
            pose = estimate_pose(labels.landmarks)
            pose_bin = (round(pose.yaw / _POSE_BIN_DEGREES), round(pose.pitch / _POSE_BIN_DEGREES))
            if sharpness > sharpness_by_bin.get(pose_bin, 0.0):
                margin = y1 - y0
                crop = frame[max(0, y0 - margin) : y1 + margin, max(0, x0 - margin) : x1 + margin]
                sharpness_by_bin[pose_bin] = sharpness
                crop_by_bin[pose_bin] = crop.copy()
        return list(crop_by_bin.values())

    def _write_image(self, directory_name: str, stem: str, image: np.ndarray) -> Path:
        path = self._output_directory / directory_name / f"{stem}.png"
        path.parent.mkdir(exist_ok=True)
        write_png(path, image)
        return path
