"""CUDA utilities and the build cache. This package never imports tensorrt."""
