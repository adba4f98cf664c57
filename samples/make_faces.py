"""Render the sample faces: averages of generated portraits, each at a yaw of 0, 45 and 80 degrees.

python samples/make_faces.py prepared weights/prior.pt samples/faces
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from ffwm.checkpoints.format import load_checkpoint
from ffwm.data.manifest import load_manifest
from ffwm.data.synthesis.frontal_texture import FrontalTexture, build_frontal_texture
from ffwm.data.synthesis.render import composite_over_background, render_texture, rotate_head
from ffwm.data.synthesis.warp_maps import TEXTURE_SIZE, apply_warp_map, compute_landmark_warp_map, upsample_warp_map
from ffwm.networks.prior import Prior
from sdk.geometry.affine import compute_square_matrix
from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE
from sdk.geometry.pose import Pose

# These portraits are held out of training. faker_: Faker, CC0. sfhq_: SFHQ-T2I, David Beniaguev, MIT.
PORTRAITS_BY_PERSON = {
    "a": ("faker_0053", "faker_0018", "faker_0016"),
    "b": ("faker_0083", "faker_0150", "sfhq_0976"),
    "c": ("sfhq_0244", "sfhq_0371"),
    "d": ("sfhq_0552", "sfhq_0399", "sfhq_0397"),
}
YAWS_DEGREES = (0, 45, 80)
BACKGROUND_BGR = (44, 36, 30)
# Beyond the ears the fitted depth rises steeply, which would stretch them. Depth beyond this limit is reduced.
EAR_DEPTH_PIXELS = 14
DEPTH_REDUCTION_FRACTION = 0.55
# The center of the image, in crop pixels. It follows the face as the yaw increases.
CENTER_Y = 65.0
CENTER_X_SHIFT_PER_DEGREE = 0.15
# A frontal portrait has no back of the head, so a rotated one fades into the background there. In texture pixels.
FADE_START_BEHIND_JAW = 50
FADE_WIDTH = 70


def average_textures(textures: list[FrontalTexture]) -> FrontalTexture:
    """Warp `textures` to their mean landmarks, and average them."""
    landmarks_3d = np.mean([texture.landmarks_3d for texture in textures], 0)
    warped_textures = []
    for texture in textures:
        warp_map = upsample_warp_map(compute_landmark_warp_map(landmarks_3d[:, :2], texture.landmarks_3d[:, :2]))
        warped_textures.append(apply_warp_map(texture.pixels, warp_map, cv2.INTER_CUBIC))
    pixels = np.mean(warped_textures, 0)
    # Keep only the smooth region that is opaque in most of the textures.
    pixels[..., 3] = (3 * cv2.GaussianBlur(pixels[..., 3], (0, 0), 3) - 480).clip(0, 255)
    return FrontalTexture(pixels.astype(np.uint8), np.mean([texture.depth for texture in textures], 0), landmarks_3d)


def render_face(texture: FrontalTexture, yaw: float) -> np.ndarray:
    """Return the (256, 256, 3) BGR image of `texture`, rotated right by `yaw` degrees."""
    depth_offsets = -DEPTH_REDUCTION_FRACTION * (texture.depth - EAR_DEPTH_PIXELS).clip(0)
    head = rotate_head(texture, Pose(yaw, 0, 0).to_rotation_matrix(), depth_offsets)
    center = np.array([CROP_CENTER + CENTER_X_SHIFT_PER_DEGREE * yaw, CENTER_Y])
    head = head.apply_transform(compute_square_matrix(center, CROP_SIZE, CROP_SIZE))
    pixels = render_texture(texture.pixels, head)
    if yaw:
        jaw_x = 2 * head.landmarks[0, 0]
        opacity = ((np.arange(TEXTURE_SIZE) - jaw_x + FADE_START_BEHIND_JAW) / FADE_WIDTH).clip(0, 1)
        pixels[..., 3] = pixels[..., 3] * opacity
    return composite_over_background(pixels, np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), BACKGROUND_BGR, np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset_directory", type=Path, help="a prepared dataset that contains the portraits")
    parser.add_argument("prior_path", type=Path, help="the prior's checkpoint")
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    prior = Prior()
    prior.load_state_dict(load_checkpoint(arguments.prior_path, "prior")["weights"])
    images_by_stem = {image.path.stem: image for image in load_manifest(arguments.dataset_directory).images}
    arguments.output_directory.mkdir(exist_ok=True)
    for person, stems in PORTRAITS_BY_PERSON.items():
        texture = average_textures([build_frontal_texture(images_by_stem[stem], prior) for stem in stems])
        for yaw in YAWS_DEGREES:
            cv2.imwrite(str(arguments.output_directory / f"{person}_{yaw:02}.jpg"), render_face(texture, yaw))


if __name__ == "__main__":
    main()
