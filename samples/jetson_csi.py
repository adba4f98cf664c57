"""Read a Jetson's CSI camera without a display, and save the first face of each track. Ctrl-C stops it.

python samples/jetson_csi.py [SOURCE]
"""

import sys
from contextlib import suppress

import cv2

import sdk

saved_track_ids: set[int | None] = set()
with suppress(KeyboardInterrupt), sdk.Frontalizer() as frontalizer:
    stream = frontalizer.stream(sys.argv[1] if sys.argv[1:] else "csi://0")
    print(f"{stream.name} on {frontalizer.backend}")
    for _, faces in stream:
        saved_track_ids &= stream.track_ids  # The id of a finished track is never reused.
        for face in faces:
            if face.track_id not in saved_track_ids:
                saved_track_ids.add(face.track_id)
                cv2.imwrite(f"person_{face.track_id}.png", face.image)
                print(f"person {face.track_id} in frame {stream.number}; {stream.dropped} frames dropped so far")
