import numpy as np

from sdk.imaging.inpainting import inpaint_push_pull


def test_inpaint_push_pull_extrapolates_valid_pixels():
    image = np.full((128, 128, 3), (40, 90, 200), np.uint8)
    valid_mask = np.zeros((128, 128))
    valid_mask[50:70, :30] = 1
    assert np.array_equal(inpaint_push_pull(image * valid_mask[..., None].astype(np.uint8), valid_mask), image)
