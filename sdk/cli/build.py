"""`frontalize build`: compile the TensorRT plugin and build the engines in advance of the first call."""

import argparse
import shlex
from pathlib import Path

from sdk.common.atomic_files import write_atomically
from sdk.identity.recognizer import Recognizer
from sdk.identity.temporary_models import write_temporary_model
from sdk.inference.model_format import NETWORK_KEY, list_bundled_models
from sdk.inference.model_loader import load_network
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.selection import select_backend
from sdk.inference.shapes import get_test_shapes
from sdk.methods.ffwm.loader import validate_frontalizer


def add_subcommand(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("build", help="build the TensorRT plugin and engines", description=__doc__)
    parser.add_argument(
        "--model",
        dest="model_path",
        type=Path,
        metavar="FILE",
        help="also build an engine for this frontalizer from frontalize-export",
    )
    parser.add_argument(
        "--recognizer", dest="recognizer_path", type=Path, metavar="FILE", help="also build this recognizer's engines"
    )
    parser.add_argument(
        "-o",
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIRECTORY",
        help="also write plain engine files and the plugin library, for trtexec and C++ programs",
    )
    parser.set_defaults(action=build_engines)


def build_engines(model_path: Path | None, recognizer_path: Path | None, output_directory: Path | None) -> None:
    """Keep the valid cache entries, and retry whatever failed before."""
    model_paths = list_bundled_models()
    if model_path:
        load_network("frontalizer", "cpu", 1, model_path, validate_frontalizer).close()
        model_paths.append(model_path)
    if recognizer_path:
        Recognizer(recognizer_path, "cpu", 1)  # Rejects an invalid file before any build.
    # Raises an explanatory error where the imports below would fail.
    select_backend("tensorrt")
    from sdk.gpu.cache import get_cache_directory
    from sdk.inference.tensorrt.plugin import build_plugin, get_plugin_unavailable_reason

    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    build_plugin(retry=True)
    print(f"plugin: {get_plugin_unavailable_reason() or 'compiled'}", flush=True)
    for path in model_paths:
        _build_engine(path)
    if recognizer_path:
        from sdk.identity.conversion import convert_recognizer

        for name, serialized_model in convert_recognizer(recognizer_path)._asdict().items():
            with write_temporary_model(serialized_model, f"recognizer-{name}.onnx") as path:
                _build_engine(path)
    print(f"The engines are in {get_cache_directory()}.")
    if output_directory:
        _write_engine_files(model_paths, output_directory)


def _build_engine(path: Path) -> None:
    from sdk.inference.tensorrt.engine_cache import read_engine_record
    from sdk.inference.tensorrt.engine_loader import create_tensorrt_runner

    create_tensorrt_runner(path, OnnxRuntimeRunner(path, None), retry=True).close()
    print(f"{path.name}: the {read_engine_record(path).graph_name} graph passed the parity check", flush=True)


def _write_engine_files(model_paths: list[Path], output_directory: Path) -> None:
    """Write each network's cached engine, and print its trtexec command. A later model replaces an earlier one."""
    from sdk.inference.tensorrt.engine_cache import read_engine_record
    from sdk.inference.tensorrt.plugin import PLUGIN_FILE_NAME, read_plugin_library

    runners = {path: OnnxRuntimeRunner(path, 1) for path in model_paths}
    paths_by_network = {runner.metadata[NETWORK_KEY]: path for path, runner in runners.items()}
    print(f"Writing plain files to {output_directory}. To time them, run:")
    for network_name, path in paths_by_network.items():
        record = read_engine_record(path)
        engine_path = output_directory / f"{network_name}.engine"
        write_atomically(engine_path, record.serialized_engine)
        shapes = [f"{name}:{'x'.join(map(str, shape))}" for name, shape in get_test_shapes(runners[path])[0].items()]
        command = ["trtexec", f"--loadEngine={engine_path}", f"--shapes={','.join(shapes)}", "--useCudaGraph"]
        if record.graph_name == "plugin":
            # Absolute, because the dynamic loader does not search the working directory.
            plugin_path = output_directory.absolute() / PLUGIN_FILE_NAME
            write_atomically(plugin_path, read_plugin_library())
            command.append(f"--dynamicPlugins={plugin_path}")
        print(f"  {shlex.join(command)}")
