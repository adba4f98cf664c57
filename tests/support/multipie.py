"""A small dataset of the sample faces with Multi-PIE's file names."""

import cv2

from tests.support.samples import SAMPLE_PEOPLE, load_sample_image

# Camera 081 is not part of either setting.
_YAW_BY_CAMERA = {"051": 0, "190": 45, "240": 80, "081": 45}


def write_multipie_dataset(directory, transform_image=lambda image: image):
    """Write people 001, 160 and 201 in session 1, and 170 in session 2. The images under light 00 are black."""
    directory.mkdir(parents=True, exist_ok=True)
    for person, prefix in zip(SAMPLE_PEOPLE, ("001_01", "160_01", "170_02", "201_01"), strict=True):
        for camera, yaw in _YAW_BY_CAMERA.items():
            image = transform_image(load_sample_image(person, yaw))
            for recording, light in (("01", "06"), ("01", "00"), ("02", "06")):
                cv2.imwrite(str(directory / f"{prefix}_{recording}_{camera}_{light}.png"), image * (light == "06"))
