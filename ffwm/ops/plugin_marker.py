"""Marker nodes, which tell the exporter which tensors of a traced graph a TensorRT plugin can compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

# These names are stored in model files, and kernels/plugin.cpp registers the plugins under them.
PLUGIN_DOMAIN = "frontalize"
GRID_SAMPLE_PLUGIN = "FrontalizeGridSample"
GUIDED_FILTER_PLUGIN = "FrontalizeGuidedFilter"

_markers_enabled = ContextVar("markers_enabled", default=False)


@contextmanager
def enable_plugin_markers() -> Iterator[None]:
    """Emit marker nodes from exports inside this context. Any other export produces standard ONNX."""
    token = _markers_enabled.set(True)
    try:
        yield
    finally:
        _markers_enabled.reset(token)


def mark_plugin_output(
    plugin_name: str, output: Tensor, first_input: Tensor, second_input: Tensor, **attributes: float
) -> Tensor:
    """Return `output`. If markers are enabled, record that the plugin computes it from the two inputs."""
    if not _markers_enabled.get():
        return output
    return _Marker.apply(output, first_input, second_input, plugin_name, attributes)


class _Marker(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, output: Tensor, *symbolic_arguments: Any) -> Tensor:
        return output.clone()

    @staticmethod
    def symbolic(
        graph: Any, output: Any, first_input: Any, second_input: Any, plugin_name: str, attributes: dict[str, float]
    ) -> Any:
        typed_attributes = {
            f"{name}_{'i' if isinstance(value, int) else 'f'}": value for name, value in attributes.items()
        }
        marker = graph.op(f"{PLUGIN_DOMAIN}::{plugin_name}", output, first_input, second_input, **typed_attributes)
        return marker.setType(output.type())
