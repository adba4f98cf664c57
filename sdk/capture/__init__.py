"""Cameras, URLs and GStreamer pipelines, each decoded in its own subprocess.

FFmpeg and GStreamer print passwords, hang on unresponsive cameras and can crash on a corrupt packet. A subprocess
isolates all of that, and keeps decoding while the main process holds the GIL.
"""
