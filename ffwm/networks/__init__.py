"""The PyTorch networks.

The attribute names of submodules, parameters and persistent buffers are checkpoint keys, and the export passes match
them in ONNX node names. Renaming one breaks released checkpoints.
"""
