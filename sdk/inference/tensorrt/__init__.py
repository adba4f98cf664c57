"""The `tensorrt` backend. Its modules import tensorrt and pycuda, so import them only where that backend is used."""
