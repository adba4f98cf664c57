"""Dead-code elimination for ONNX graphs."""

import onnx


def eliminate_dead_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Replace the nodes of `graph` with `nodes`, and remove the nodes and initializers that no output depends on.

    `nodes` must be in topological order.
    """
    live_tensors = {output.name for output in graph.output}
    live_nodes = []
    for node in reversed(nodes):
        if live_tensors.intersection(node.output):
            live_tensors.update(node.input)
            live_nodes.append(node)
    live_initializers = [initializer for initializer in graph.initializer if initializer.name in live_tensors]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(reversed(live_nodes))
    graph.initializer.extend(live_initializers)
