"""Frontalize every face in an image, and save each as a PNG file.

python samples/photo.py samples/faces/a_80.jpg
"""

import sys

import cv2

import sdk

for index, face in enumerate(sdk.frontalize(sys.argv[1])):
    cv2.imwrite(f"face_{index}.png", face.image)
    print(f"face_{index}.png: yaw {face.yaw:.0f} degrees, {face.visibility.mean():.0%} visible in the input")
