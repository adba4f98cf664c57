"""A reader for the file format of PyTorch before 1.6, which the upstream FFWM and LightCNN checkpoints use.

PyTorch 2.16 loads this format only in a mode that executes code from the file.
"""

import pickle
import struct
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import torch

_STORAGE_DTYPES = {
    "FloatStorage": torch.float32, "DoubleStorage": torch.float64, "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16, "LongStorage": torch.int64, "IntStorage": torch.int32,
    "ShortStorage": torch.int16, "CharStorage": torch.int8, "ByteStorage": torch.uint8, "BoolStorage": torch.bool,
}  # fmt: skip
# Each storage starts with its element count.
_STORAGE_HEADER = struct.Struct("<Q")


class _TensorPlaceholder(NamedTuple):
    """A tensor whose storage comes later in the file."""

    storage_key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


def _create_placeholder(
    storage: tuple[str, int], offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object
) -> _TensorPlaceholder:
    storage_key, storage_offset = storage
    return _TensorPlaceholder(storage_key, storage_offset + offset, size, stride)


class _RestrictedUnpickler(pickle.Unpickler):
    """Constructs only plain values and tensor placeholders."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                # A new function each time, because a pickle can set attributes on the objects that it gets.
                return lambda *arguments: _create_placeholder(*arguments)
            case "torch._utils", "_rebuild_parameter":
                return lambda placeholder, *_: placeholder
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"it references {module}.{name}, which is not a tensor or a plain value")

    def persistent_load(self, persistent_id: tuple) -> tuple[str, int]:
        """Return the key of the root storage, and the offset into it in elements."""
        _, dtype, storage_key, _, _, view_metadata = persistent_id
        self.storage_dtypes[storage_key] = dtype
        return storage_key, view_metadata[1] if view_metadata else 0


def read_legacy_checkpoint(file: BinaryIO) -> Any:
    """Read five pickles and then the storages.

    The pickles are the magic number, the protocol version, the system information, the contents and the storage order.
    """
    if _RestrictedUnpickler(file).load() != torch.serialization.MAGIC_NUMBER:
        raise ValueError("it does not start with PyTorch's magic number")
    for _ in ("protocol version", "system information"):
        _RestrictedUnpickler(file).load()
    contents_unpickler = _RestrictedUnpickler(file)
    contents = contents_unpickler.load()
    storage_keys = _RestrictedUnpickler(file).load()

    remaining_bytes = memoryview(bytearray(file.read()))
    storages = {}
    for key in storage_keys:
        dtype = contents_unpickler.storage_dtypes[key]
        (element_count,) = _STORAGE_HEADER.unpack_from(remaining_bytes)
        storages[key] = (
            torch.frombuffer(remaining_bytes, dtype=dtype, count=element_count, offset=_STORAGE_HEADER.size)
            if element_count
            else torch.empty(0)
        )
        remaining_bytes = remaining_bytes[_STORAGE_HEADER.size + element_count * dtype.itemsize :]
    return _resolve_placeholders(contents, storages)


def _resolve_placeholders(value: Any, storages: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, _TensorPlaceholder):
        return storages[value.storage_key].as_strided(value.size, value.stride, value.offset).clone()
    if isinstance(value, dict):
        return {key: _resolve_placeholders(item, storages) for key, item in value.items()}
    return value
