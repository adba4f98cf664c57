"""The metadata and checksum of a model file, and the paths of the bundled models."""

import hashlib
from pathlib import Path

MODEL_FORMAT_VERSION = 1
FORMAT_KEY = "frontalize.format"
NETWORK_KEY = "frontalize.network"
CROP_KEY = "frontalize.crop"
# The last metadata entry. Its value ends the file, and is the hexadecimal SHA-256 of all the preceding bytes.
CHECKSUM_KEY = "frontalize.sha256"
CHECKSUM_LENGTH = 2 * hashlib.sha256().digest_size
# The model's doc_string, which precedes the graph. With it, a file whose checksum entry is destroyed is still
# distinct from one that never had a checksum.
CHECKSUM_NOTICE = f"The metadata entry {CHECKSUM_KEY} is this file's checksum."
# The notice is within this many bytes of the file's start, and the checksum entry within as many of its end.
_CHECKSUM_SEARCH_BYTES = 256

BUNDLED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
# Quantized copies of the bundled models, which run faster on a CPU.
BUNDLED_INT8_MODEL_DIRECTORY = BUNDLED_MODEL_DIRECTORY / "cpu"


def build_model_metadata(network: str, crop: str | None = None) -> dict[str, str]:
    """Return the metadata for a file of the network named `network`. `crop` names the alignment of its input."""
    metadata = {FORMAT_KEY: str(MODEL_FORMAT_VERSION), NETWORK_KEY: network}
    return metadata | {CROP_KEY: crop} if crop else metadata


def compute_checksum(model_bytes: bytes) -> bytes:
    """Return the value that the last `CHECKSUM_LENGTH` bytes of the serialized model must have."""
    return hashlib.sha256(memoryview(model_bytes)[:-CHECKSUM_LENGTH]).hexdigest().encode()


def has_checksum_mismatch(model_bytes: bytes) -> bool:
    """Return whether the serialized model was exported with a checksum, and has changed since."""
    has_checksum = (
        CHECKSUM_NOTICE.encode() in model_bytes[:_CHECKSUM_SEARCH_BYTES]
        or CHECKSUM_KEY.encode() in model_bytes[-_CHECKSUM_SEARCH_BYTES:]
    )
    return has_checksum and not model_bytes.endswith(compute_checksum(model_bytes))


def list_bundled_models() -> list[Path]:
    """Return the paths of the models that the GPU backends run."""
    return sorted(BUNDLED_MODEL_DIRECTORY.glob("*.onnx"))
