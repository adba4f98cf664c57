"""The description of the machine, and a Jetson's power and temperature sensors."""

import os
import platform
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2

import sdk

SENSOR_DIRECTORY = Path("/sys/class")
_COMMAND_TIMEOUT_SECONDS = 5
_INA3221_CHANNELS = (1, 2, 3)
# A thermal zone that is powered off reports a lower value, or fails to read.
_MIN_TEMPERATURE_CELSIUS = -100
_MAX_ATTRIBUTE_BYTES = 4096


class SensorSample(NamedTuple):
    time: float
    """On the clock of `time.perf_counter`, which the processes of a Linux machine share."""
    power_w: dict[str, float]
    """By power rail."""
    temperature_c: dict[str, float]
    """By thermal zone."""


def collect_machine_info() -> dict[str, Any]:
    """Return the `machine` object of the JSON report. A value that is unavailable is None."""
    board = None
    with suppress(OSError):
        board = _read_attribute(Path("/proc/device-tree/model"))
    return {
        "board": board,
        "power_mode": _query_command(["nvpmodel", "-q"], "NV Power Mode"),
        "cpu": platform.machine(),
        # On Arm, /proc/cpuinfo has only a part number, which lscpu translates.
        "cpu_model": _query_command(["lscpu"], "Model name") or platform.processor() or None,
        "cores": os.cpu_count(),
        "sdk": sdk.__version__,
        "python": platform.python_version(),
        "opencv": cv2.__version__,
    }


def read_sensors() -> SensorSample:
    """Read the INA3221 power monitors and the thermal zones. A sensor that cannot be read is left out."""
    sample = SensorSample(time.perf_counter(), {}, {})
    for monitor in sorted(SENSOR_DIRECTORY.glob("hwmon/hwmon*")):
        for channel in _INA3221_CHANNELS:
            with suppress(OSError, ValueError):
                if _read_attribute(monitor / "name") == "ina3221":
                    millivolts = int(_read_attribute(monitor / f"in{channel}_input"))
                    milliamperes = int(_read_attribute(monitor / f"curr{channel}_input"))
                    sample.power_w[_read_attribute(monitor / f"in{channel}_label")] = millivolts * milliamperes / 1e6
    for zone in sorted(SENSOR_DIRECTORY.glob("thermal/thermal_zone*")):
        with suppress(OSError, ValueError):
            if (celsius := int(_read_attribute(zone / "temp")) / 1000) > _MIN_TEMPERATURE_CELSIUS:
                sample.temperature_c[_read_attribute(zone / "type")] = celsius
    return sample


def summarize_sensors(samples: list[SensorSample], start_time: float, end_time: float) -> dict[str, Any]:
    """Return `power_w` and `temperature_c` of a run: each sensor's mean and max in the interval, or None.

    An interval that contains none of the `samples` uses the next one.
    """
    later_samples = [sample for sample in samples if sample.time >= start_time]
    selected_samples = [sample for sample in later_samples if sample.time <= end_time] or later_samples[:1]
    summary = {}
    for quantity in ("power_w", "temperature_c"):
        readings: dict[str, list[float]] = {}
        for sample in selected_samples:
            for name, value in getattr(sample, quantity).items():
                readings.setdefault(name, []).append(value)
        statistics = {name: {"mean": sum(row) / len(row), "max": max(row)} for name, row in readings.items()}
        summary[quantity] = statistics or None
    return summary


def _query_command(command: list[str], label: str) -> str | None:
    """Return the distinct values of the output lines "<label>: <value>", or None if there is none."""
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS, env=os.environ | {"LC_ALL": "C"}
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return " and ".join(dict.fromkeys(re.findall(rf"(?m)^\s*{label}: *(.*\S)", process.stdout))) or None


def _read_attribute(path: Path) -> str:
    # `read_text` raises TypeError, not OSError, for the EAGAIN of a thermal zone that is powered off.
    with path.open("rb", buffering=0) as file:
        return os.read(file.fileno(), _MAX_ATTRIBUTE_BYTES).decode().strip("\0\n")
