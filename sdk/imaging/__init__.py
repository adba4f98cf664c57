"""Image operations in numpy and OpenCV, without I/O or networks."""
