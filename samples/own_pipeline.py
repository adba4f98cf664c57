"""Compare the faces in two images, with your own detector before the SDK and your own ArcFace recognizer after it.

python samples/own_pipeline.py yunet.onnx arcface.onnx first.jpg second.jpg
"""

import sys

import cv2
import numpy as np

import sdk

detector = cv2.FaceDetectorYN.create(sys.argv[1], "", (0, 0), score_threshold=0.6)
recognizer = cv2.dnn.readNetFromONNX(sys.argv[2])


def compute_embedding(frontalizer: sdk.Frontalizer, image_path: str) -> np.ndarray:
    image = cv2.imread(image_path)
    if image is None:
        sys.exit(f"Cannot read {image_path}")
    detector.setInputSize(image.shape[1::-1])
    if (detections := detector.detect(image)[1]) is None:
        sys.exit(f"No face in {image_path}")
    x, y, width, height = detections[0, :4]
    (face,) = frontalizer(image, boxes=[x, y, x + width, y + height])
    arcface_crop = face.image[8:120, 8:120]
    # Most ArcFace models take RGB values from -1 to 1.
    recognizer.setInput(cv2.dnn.blobFromImage(arcface_crop, 1 / 127.5, mean=(127.5,) * 3, swapRB=True))
    embedding = recognizer.forward().ravel()
    return embedding / np.linalg.norm(embedding)


with sdk.Frontalizer() as frontalizer:
    similarity = compute_embedding(frontalizer, sys.argv[3]) @ compute_embedding(frontalizer, sys.argv[4])
print(f"similarity {similarity:.2f}")
