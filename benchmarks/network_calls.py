"""Records the SDK's network calls, so that a benchmark can replay them without the SDK."""

from typing import NamedTuple
from unittest import mock

from benchmarks.timing import Operation
from sdk.inference.network import Network
from sdk.inference.runner import NamedArrays


class NetworkCall(NamedTuple):
    network_name: str
    inputs: NamedArrays


def record_network_calls(operation: Operation) -> list[NetworkCall]:
    calls = []
    run_network = Network.run

    def record_call(network: Network, inputs: NamedArrays) -> NamedArrays:
        calls.append(NetworkCall(network.metadata["frontalize.network"], inputs))
        return run_network(network, inputs)

    with mock.patch.object(Network, "run", record_call):
        operation()
    if not calls:
        raise RuntimeError(f"{operation} made no call to Network.run, so there is nothing to replay.")
    return calls
