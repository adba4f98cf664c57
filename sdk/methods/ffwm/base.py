"""What the methods of the FFWM presets share."""

from abc import abstractmethod

from sdk.inference.network import Network
from sdk.inference.runner import NamedArrays
from sdk.methods.base import Method

# The dtype and the shape, without the batch axis, of each output.
OutputSignature = dict[str, tuple[str, tuple[int, ...]]]


class FfwmMethod(Method):
    """A method that runs one network, and returns images of `size` pixels."""

    def __init__(self, network: Network, size: int) -> None:
        self.network = network
        self.size = size

    @staticmethod
    @abstractmethod
    def create_test_inputs() -> NamedArrays:
        """Return a batch that any model of this preset must accept."""

    @staticmethod
    @abstractmethod
    def get_output_signature(outputs: NamedArrays) -> OutputSignature:
        """Return the required outputs. Lengths that the preset leaves free are read from `outputs`."""

    def close(self) -> None:
        self.network.close()
