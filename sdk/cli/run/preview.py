"""The preview windows that `--show` opens."""

import os
import sys

import cv2
import numpy as np

from sdk.errors import Error

# Q in either case, and Escape.
_QUIT_KEYS = b"qQ\x1b"


class PreviewWindows:
    """One window per source. Any thread may submit an image, but only the main thread may call the other methods."""

    def __init__(self) -> None:
        # Without a display, OpenCV's Qt backend aborts the process.
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise Error(
                "--show requires a display, but neither DISPLAY nor WAYLAND_DISPLAY is set. "
                "Use --video to write the preview to a file."
            )
        try:
            cv2.waitKey(1)
        except cv2.error as error:
            raise Error(
                "--show requires OpenCV with GUI support. Install opencv-python instead of opencv-python-headless."
            ) from error
        self._pending_images: dict[str, np.ndarray | None] = {}
        self._open_titles: set[str] = set()

    def submit_image(self, title: str, image: np.ndarray | None) -> None:
        """Set the BGR `image` that the next refresh shows in the window `title`. None closes the window."""
        self._pending_images[title] = image

    def refresh_windows(self) -> bool:
        """Show the pending images. Return False if the user has pressed a quit key or closed a window."""
        if any(cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) == 0 for title in self._open_titles):
            return False
        for title in list(self._pending_images):
            if (image := self._pending_images.pop(title)) is not None:
                cv2.imshow(title, image)
                self._open_titles.add(title)
            elif title in self._open_titles:
                cv2.destroyWindow(title)
                self._open_titles.remove(title)
        return cv2.waitKey(1) & 0xFF not in _QUIT_KEYS

    def close(self) -> None:
        cv2.destroyAllWindows()
