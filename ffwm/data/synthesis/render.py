"""Rendering a frontal texture at another pose."""

from dataclasses import dataclass

import cv2
import numpy as np

from ffwm.data.synthesis.frontal_texture import FrontalTexture
from ffwm.data.synthesis.warp_maps import FRONTAL_GRID, TEXTURE_SIZE, apply_warp_map, rasterize_reverse_map
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_CENTER
from sdk.imaging.inpainting import inpaint_push_pull

_ROTATION_CENTER = np.array([CROP_CENTER, CROP_CENTER, 0])

# The alpha channel of the texture's left half above the neck, which is the visible half of a right-facing head.
_VISIBLE_HALF_ALPHA = np.s_[:190, : TEXTURE_SIZE // 2, 3]
# The width of the extension at each yaw, in texture pixels.
_EXTENSION_YAWS_DEGREES = (25, 60)
_EXTENSION_WIDTHS = (1, 50)


@dataclass(frozen=True)
class PosedHead:
    """A rotated head, in crop pixels."""

    surface: np.ndarray
    """(64, 64, 3): the position of each point of `FRONTAL_GRID`."""
    landmarks: np.ndarray
    """(68, 2)."""

    def apply_transform(self, matrix: np.ndarray) -> "PosedHead":
        """Apply the (2, 3) `matrix` to x and y. The depth is unchanged."""
        surface = np.dstack([transform_points(self.surface[..., :2], matrix), self.surface[..., 2]])
        return PosedHead(surface, transform_points(self.landmarks, matrix))


def rotate_head(texture: FrontalTexture, rotation: np.ndarray, depth_offsets: np.ndarray | float = 0.0) -> PosedHead:
    """Apply the (3, 3) `rotation` about the crop's center, after adding (64, 64) `depth_offsets` to the surface."""
    frontal_surface = np.dstack([FRONTAL_GRID, texture.depth + depth_offsets])
    surface, landmarks_3d = (
        (points - _ROTATION_CENTER) @ rotation.T + _ROTATION_CENTER
        for points in (frontal_surface, texture.landmarks_3d)
    )
    return PosedHead(surface, landmarks_3d[:, :2])


def render_texture(texture_pixels: np.ndarray, head: PosedHead) -> np.ndarray:
    """Return the (256, 256, 4) BGRA image of `head`, textured with (256, 256, 4) BGRA `texture_pixels`."""
    warp_map, coverage_mask = rasterize_reverse_map(head.surface, TEXTURE_SIZE)
    image = apply_warp_map(texture_pixels, 2 * warp_map + 0.5)
    image[..., 3] *= coverage_mask
    return image


def composite_over_background(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Alpha-blend an (H, W, 4) BGRA `foreground` over an (H, W, 3) BGR `background`."""
    alpha = foreground[..., 3] / np.float32(255)
    return cv2.blendLinear(cv2.cvtColor(foreground, cv2.COLOR_BGRA2BGR), background, alpha, 1 - alpha)


def extend_back_of_head(texture_pixels: np.ndarray, yaw: float) -> np.ndarray:
    """Extend (256, 256, 4) BGRA `texture_pixels` beyond the silhouette on the visible half, by inpainting.

    A frontal image ends at the silhouette, but a head that is rotated right by `yaw` degrees continues behind it.
    """
    alpha = texture_pixels[..., 3] / np.float32(255)
    inpainted = inpaint_push_pull(texture_pixels[::4, ::4], alpha[::4, ::4] ** 4)
    extended = cv2.blendLinear(texture_pixels, cv2.resize(inpainted, (TEXTURE_SIZE, TEXTURE_SIZE)), alpha, 1 - alpha)
    extended[..., 3] = texture_pixels[..., 3]
    kernel = np.ones((1, int(np.interp(yaw, _EXTENSION_YAWS_DEGREES, _EXTENSION_WIDTHS))), np.uint8)
    extended[_VISIBLE_HALF_ALPHA] = cv2.dilate(texture_pixels[_VISIBLE_HALF_ALPHA], kernel, anchor=(0, 0))
    return extended
