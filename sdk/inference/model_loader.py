"""Loading a bundled or user-supplied model file, and validating its checksum and metadata."""

import os
import re
from contextlib import suppress
from pathlib import Path

from sdk.common.redaction import redact_missing_path
from sdk.errors import Error
from sdk.inference.model_format import (
    BUNDLED_INT8_MODEL_DIRECTORY,
    BUNDLED_MODEL_DIRECTORY,
    FORMAT_KEY,
    MODEL_FORMAT_VERSION,
    build_model_metadata,
    has_checksum_mismatch,
)
from sdk.inference.network import ModelValidator, Network
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.media.read_errors import create_read_error
from sdk.onnx_bytes import read_model_metadata

# A tensor that is stored in another file has the key "location", preceded by the last byte of that key's length.
_EXTERNAL_DATA_PATTERN = re.compile(rb"location(?<=[\x00\x08]location)")


def load_network(
    name: str, backend: str, threads: int | None, path: Path | None = None, validate: ModelValidator | None = None
) -> Network:
    """Load the bundled network `name`, or the user's file at `path`, which must hold a network of that name.

    `validate` is called for a user's file only, on the CPU and before any engine is built. It has to check the
    `frontalize.crop` entry.
    """
    bundled_directory = BUNDLED_INT8_MODEL_DIRECTORY if backend == "cpu" else BUNDLED_MODEL_DIRECTORY
    model_path = path or bundled_directory / f"{name}.onnx"
    if not os.path.isfile(model_path):
        raise Error(f"There is no model file at {redact_missing_path(model_path)}.")
    _validate_file(model_path, is_bundled=path is None)

    def validate_model(cpu_runner: OnnxRuntimeRunner, model_path: Path) -> None:
        _validate_metadata(cpu_runner.metadata, name, model_path)
        if path and validate:
            validate(cpu_runner, model_path)

    return Network(model_path, threads, backend, validate_model)


def _validate_file(path: Path, is_bundled: bool) -> None:
    """Check the bytes of a model before ONNX Runtime parses them."""
    try:
        model_bytes = path.read_bytes()
    except OSError as error:
        raise create_read_error(path, error) from error
    if has_checksum_mismatch(model_bytes):
        # A newer format may define its checksum differently.
        with suppress(ValueError):
            _reject_newer_format(read_model_metadata(model_bytes).get(FORMAT_KEY, ""), path)
        advice = "Reinstall frontalize-sdk." if is_bundled else "Copy it again, or export it with `frontalize-export`."
        raise Error(f"{path} is damaged or was modified after its export: its checksum does not match. {advice}")
    # With external data, a model could copy any readable file into its outputs.
    if not is_bundled and _EXTERNAL_DATA_PATTERN.search(model_bytes):
        raise Error(
            f"{path} loads its weights from other files (ONNX external data), which is not supported. "
            "Export a single file with `frontalize-export`."
        )


def _validate_metadata(metadata: dict[str, str], network_name: str, path: Path) -> None:
    version = metadata.get(FORMAT_KEY, "")
    if not version.isdecimal():
        raise Error(f"{path} is not a frontalize-sdk model. Export one with `frontalize-export`.")
    _reject_newer_format(version, path)
    for key, expected in build_model_metadata(network_name).items():
        if (actual := metadata.get(key)) != expected:
            raise Error(f"{path} has {key} {actual!r}, but {expected!r} is required.")


def _reject_newer_format(version: str, path: Path) -> None:
    if version.isdecimal() and int(version) > MODEL_FORMAT_VERSION:
        raise Error(
            f"{path} has model format {version}, from a newer release; this release reads format "
            f"{MODEL_FORMAT_VERSION}. Upgrade frontalize-sdk."
        )
