"""Detecting the machines on which importing ONNX Runtime corrupts memory.

On Arm Linux, older releases index a table of the cores out of bounds if a core is offline. Several Jetson
power modes take cores offline. See https://github.com/microsoft/onnxruntime/issues/24221.
"""

import platform
from pathlib import Path

from sdk.common.versions import format_version, parse_major_minor

CPU_DIRECTORY = Path("/sys/devices/system/cpu")
ONNX_RUNTIME_PACKAGES = ("onnxruntime", "onnxruntime-gpu")
_FIRST_FIXED_VERSION = (1, 27)


def get_offline_core_message() -> str | None:
    """Return why ONNX Runtime must not be imported and how to fix that, or None if the import is safe."""
    if platform.machine() != "aarch64":
        return None
    try:
        # The file `offline` also lists cores that the board does not have.
        present_cores, online_cores = ((CPU_DIRECTORY / name).read_text().strip() for name in ("present", "online"))
    except OSError:
        return None
    if present_cores == online_cores or _is_fixed_version_installed():
        return None
    fixed_version = format_version(_FIRST_FIXED_VERSION)
    return (
        f"Of the CPU cores {present_cores}, only {online_cores} are online, and ONNX Runtime before {fixed_version} "
        "corrupts memory if a core is offline. Select a power mode that keeps every core online with "
        f"`sudo nvpmodel -m MODE`, or install ONNX Runtime {fixed_version} or later, which has no Python 3.10 build."
    )


def _is_fixed_version_installed() -> bool:
    from importlib import metadata  # Imported here because it would slow every start.

    versions = [package.version for name in ONNX_RUNTIME_PACKAGES for package in metadata.distributions(name=name)]
    return min(map(parse_major_minor, versions), default=()) >= _FIRST_FIXED_VERSION
