"""Time each bundled network alone on one input, in FP32 and 8 bits and on one and two threads.

Each ratio is to the FP32 model on one thread.
"""

from functools import partial

import sdk
from benchmarks.arguments import create_parser
from benchmarks.fixtures import render_frame
from benchmarks.network_calls import record_network_calls
from benchmarks.timing import measure_median_seconds
from sdk.inference.model_format import BUNDLED_INT8_MODEL_DIRECTORY, BUNDLED_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner

MODEL_DIRECTORIES = {"FP32": BUNDLED_MODEL_DIRECTORY, "8 bits": BUNDLED_INT8_MODEL_DIRECTORY}
THREAD_COUNTS = (1, 2)
ROUND_COUNT = 100


def main() -> None:
    create_parser(__doc__).parse_args()
    frontalize_frame = partial(sdk.Frontalizer(backend="cpu", threads=1), render_frame(1280, 720))
    for network_name, inputs in dict(record_network_calls(frontalize_frame)).items():
        operations = {
            f"{precision}, threads={thread_count}": partial(
                OnnxRuntimeRunner(directory / f"{network_name}.onnx", thread_count).run, inputs
            )
            for precision, directory in MODEL_DIRECTORIES.items()
            for thread_count in THREAD_COUNTS
        }
        durations = measure_median_seconds(operations, ROUND_COUNT)
        for name, seconds in durations.items():
            print(f"{network_name:13}{name:20}{1000 * seconds:7.2f} ms{seconds / durations['FP32, threads=1']:7.2f}")


if __name__ == "__main__":
    main()
