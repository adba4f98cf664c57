"""A branch around the edge frontalizer's convolutions, for a batch in which every face is frontal.

The prior's blend weight multiplies everything that the networks contribute. Where it is 0, the image is the crop warped
by the prior's flow, so both branches give bit-identical outputs.
"""

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from frontalize_export.onnx_passes.dead_code import eliminate_dead_nodes

# The tracer builds these names from `ffwm.networks.edge.model.FFWM`.
_PRIOR_NODE_PREFIX = "/prior/"
_BLEND_WEIGHT_NODE = "/prior/Clip"
_IMAGE_WARP_NODE = "/GridSample_3"
# The operators that lead back from an output: to the addition of the flow correction, and to the scaling to 0..255.
_PATH_TO_FLOW_CORRECTION = ("Clip", "Add")
_PATH_TO_IMAGE_SCALING = ("Cast", "Transpose", "Clip", "Add", "Mul")
# The weights of the warped crop and of its mirror image.
_FRONTAL_BLEND_WEIGHTS = np.array([1, 0], np.float32).reshape(1, 2, 1, 1)


def add_frontal_bypass(graph: onnx.GraphProto) -> None:
    """Move the nodes after the prior into an If node, whose other branch computes the outputs of frontal faces."""
    blend_weight = _find_node(graph, _BLEND_WEIGHT_NODE).output[0]
    prior_outputs = [name for node in graph.node if node.name.startswith(_PRIOR_NODE_PREFIX) for name in node.output]
    prior = helper.make_graph(
        graph.node, "prior", [], list(map(helper.make_empty_tensor_value_info, prior_outputs)), graph.initializer
    )
    eliminate_dead_nodes(prior, list(prior.node))
    branch = helper.make_node(
        "If",
        ["is_any_face_blended"],
        [output.name for output in graph.output],
        then_branch=_create_branch("network", graph, prior),
        else_branch=_create_branch("frontal", _create_frontal_graph(graph), prior),
    )
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.initializer.extend(prior.initializer)
    graph.node.extend(prior.node)
    graph.node.append(helper.make_node("ReduceMax", [blend_weight], ["max_blend_weight"], keepdims=0))
    graph.node.append(helper.make_node("Cast", ["max_blend_weight"], branch.input, to=onnx.TensorProto.BOOL))
    graph.node.append(branch)


def _create_frontal_graph(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Return the nodes and outputs of `graph`, simplified for a blend weight of 0."""
    frontal = helper.make_graph(graph.node, "frontal", [], graph.output, graph.initializer)
    flow_addition = _find_ancestor(frontal, "flow", _PATH_TO_FLOW_CORRECTION)
    flow_addition.op_type = "Identity"
    del flow_addition.input[1]
    _find_ancestor(frontal, "images", _PATH_TO_IMAGE_SCALING).input[0] = _find_node(graph, _IMAGE_WARP_NODE).output[0]
    # The visibility is 1 everywhere, so it only provides the shape.
    visibility_maps = _find_ancestor(frontal, "visibility", ("Gather",)).input[0]
    nodes = [node for node in frontal.node if "shares" not in node.output]
    frontal.initializer.append(numpy_helper.from_array(_FRONTAL_BLEND_WEIGHTS, "weights"))
    nodes.append(helper.make_node("Mul", [visibility_maps, "weights"], ["shares"]))
    eliminate_dead_nodes(frontal, nodes)
    return frontal


def _create_branch(name: str, graph: onnx.GraphProto, outer_graph: onnx.GraphProto) -> onnx.GraphProto:
    """Return a subgraph with the nodes of `graph` that `outer_graph` lacks. Its tensors get `name` as a prefix.

    It has its own initializers, because ONNX Runtime 1.17 does not fully optimize nodes that use those of the parent.
    """
    outer_tensors = {tensor for node in outer_graph.node for tensor in node.output}
    nodes = [node for node in graph.node if node.output[0] not in outer_tensors]
    branch = helper.make_graph([], name, [], graph.output, graph.initializer)
    eliminate_dead_nodes(branch, nodes)
    tensors = [tensor for node in nodes for tensor in node.output] + [tensor.name for tensor in branch.initializer]
    new_names = {tensor: f"{name}:{tensor}" for tensor in tensors}
    for node in branch.node:
        node.input[:] = [new_names.get(tensor, tensor) for tensor in node.input]
        node.output[:] = [new_names[tensor] for tensor in node.output]
    for named_tensor in (*branch.output, *branch.initializer):
        named_tensor.name = new_names[named_tensor.name]
    return branch


def _find_node(graph: onnx.GraphProto, name: str) -> NodeProto:
    return next(node for node in graph.node if node.name == name)


def _find_ancestor(graph: onnx.GraphProto, tensor: str, operator_types: tuple[str, ...]) -> NodeProto:
    """Follow first inputs back from `tensor` through nodes of `operator_types`, and return the last of those nodes."""
    for operator_type in operator_types:
        ancestor = next(node for node in graph.node if tensor in node.output and node.op_type == operator_type)
        tensor = ancestor.input[0]
    return ancestor
