"""A simulated H.264 camera on loopback, served by GStreamer. It requires the system's Python, for python3-gi.

/usr/bin/python3 tests/support/rtsp_server.py PORT WIDTH HEIGHT FPS USER PASSWORD < image.i420

It prints its port. The top rows of each frame encode the capture time in milliseconds, as black and white bits.
"""

import sys
import time
from typing import Any

TIMESTAMP_BITS = 20
TIMESTAMP_HEIGHT_PIXELS = 16
# Luma of a 0 bit and of a 1 bit: black and white in limited range.
_BIT_LEVELS = (16, 235)


def draw_timestamp(i420_image: bytes, width: int) -> bytes:
    milliseconds = round(1000 * time.monotonic())
    bit_width = width // TIMESTAMP_BITS
    row = b"".join(bytes([_BIT_LEVELS[milliseconds >> bit & 1]]) * bit_width for bit in range(TIMESTAMP_BITS))
    return row.ljust(width) * TIMESTAMP_HEIGHT_PIXELS + i420_image[TIMESTAMP_HEIGHT_PIXELS * width :]


def main() -> None:
    # Imported here, because the tests import this module's constants in an environment without gi.
    import gi

    gi.require_version("Gst", "1.0")
    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GLib, Gst, GstRtspServer

    port, width, height, fps = map(int, sys.argv[1:5])
    user, password = sys.argv[5:7]
    i420_image = sys.stdin.buffer.read()

    def push_frame(source: Any, _: int) -> None:
        time.sleep(-time.monotonic() % (1 / fps))
        source.emit("push-buffer", Gst.Buffer.new_wrapped(draw_timestamp(i420_image, width)))

    def configure_media(_: Any, media: Any) -> None:
        media.get_element().get_by_name("sensor").connect("need-data", push_frame)

    Gst.init(None)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(
        "appsrc name=sensor is-live=true do-timestamp=true format=time"
        f" caps=video/x-raw,format=I420,width={width},height={height},framerate={fps}/1"
        f" ! x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max={fps}"
        " ! rtph264pay name=pay0 config-interval=1"
    )
    factory.connect("media-configure", configure_media)
    permissions = GstRtspServer.RTSPPermissions()
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("viewer", permission, True)
    factory.set_permissions(permissions)
    token = GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    auth = GstRtspServer.RTSPAuth()
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=str(port))
    server.set_auth(auth)
    server.get_mount_points().add_factory("/live", factory)
    server.attach(None)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    main()
