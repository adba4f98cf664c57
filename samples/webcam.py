"""Show a webcam with the frontalized faces along its top edge. Q stops it.

python samples/webcam.py [SOURCE]
"""

import sys

import cv2

import sdk

FACE_SIZE_PIXELS = 128

with sdk.Frontalizer(size=FACE_SIZE_PIXELS) as frontalizer:
    for frame, faces in frontalizer.stream(sys.argv[1] if sys.argv[1:] else 0):
        sorted_faces = sorted(faces, key=lambda face: face.track_id or 0)
        for index, face in enumerate(sorted_faces[: frame.shape[1] // FACE_SIZE_PIXELS]):
            left = index * FACE_SIZE_PIXELS
            frame[:FACE_SIZE_PIXELS, left : left + FACE_SIZE_PIXELS] = face.image
        cv2.imshow("frontalize", frame)
        if cv2.waitKey(1) == ord("q"):
            break
