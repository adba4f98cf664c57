"""`frontalize-train fit`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ffwm.checkpoints.format import get_model_config, load_checkpoint
from ffwm.cli.run_inputs import RecordingTaskSetup, compute_dataset_digest
from ffwm.cli.training_options import configure_parallelism, resolve_schedule, select_set_options
from ffwm.config import EDGE_CONFIG, PAPER_CONFIG, ModelConfig
from ffwm.data.manifest import MORPHABLE_MODEL_FILENAME, load_manifest
from ffwm.tasks.factory import InitialCheckpoint, create_task, load_initial_checkpoint
from ffwm.training.distributed import initialize_distributed
from ffwm.training.loop import run_training
from ffwm.training.run_record import INITIAL_CHECKPOINT_SETTING, RunSettings, compute_digest, compute_weights_digest
from sdk.errors import Error


def fit_network(
    network_name: str,
    data_directory: Path,
    run_directory: Path,
    checkpoint_path: Path | None,
    thread_count: int,
    worker_count: int,
    allow_changes: bool,
    **options: Any,
) -> None:
    """`options` overrides fields of `ModelConfig`, `TaskSetup` and `Schedule`. None keeps a field's default."""
    configure_parallelism(thread_count, worker_count)
    initial_checkpoint = load_initial_checkpoint(checkpoint_path, network_name) if checkpoint_path else None
    config_options = select_set_options(options, "preset", "width", "without")
    config = _resolve_config(network_name, run_directory, initial_checkpoint, config_options)
    setup_options = select_set_options(options, "recognizer_source", "vgg_source", "adapt_after", "weights_directory")
    manifest = load_manifest(data_directory)
    setup = RecordingTaskSetup(manifest, run_directory, config, initial_checkpoint, **setup_options)
    with initialize_distributed() as context:
        task = create_task(network_name, setup)
        task.schedule = resolve_schedule(task, options)
        settings = _collect_input_settings(network_name, setup)
        weights_path = run_training(task, task.schedule, run_directory, context, worker_count, settings, allow_changes)
        if context.rank == 0:
            print(f"The weights are in {weights_path}")


def _collect_input_settings(network_name: str, setup: RecordingTaskSetup) -> RunSettings:
    """Call this after `create_task`, which loads the other networks."""
    settings: RunSettings = {"--data": compute_dataset_digest(setup.manifest), **setup.network_digests}
    if setup.initial_checkpoint:
        settings[INITIAL_CHECKPOINT_SETTING] = compute_weights_digest(setup.initial_weights)
    if network_name == "prior":
        morphable_model_path = setup.manifest.directory / MORPHABLE_MODEL_FILENAME
        settings[MORPHABLE_MODEL_FILENAME] = compute_digest([morphable_model_path.read_bytes()])
    if network_name == "frontalizer" and setup.config.preset == "paper":
        settings["--adapt-after"] = setup.adapt_after
    return settings


def _resolve_config(
    network_name: str, run_directory: Path, initial_checkpoint: InitialCheckpoint | None, options: dict[str, Any]
) -> ModelConfig:
    """Fields that `options` does not set come from `initial_checkpoint`, or else from the run's pretrained flows."""
    if options and network_name not in ("flows", "frontalizer"):
        raise Error(f"--{next(iter(options))} applies to flows and frontalizer, not to {network_name}.")
    flows_path = run_directory / "flows.pt"
    config = PAPER_CONFIG if network_name == "flows" else EDGE_CONFIG
    if initial_checkpoint:
        config = initial_checkpoint.config
    elif network_name == "frontalizer" and options.get("preset") != "edge" and flows_path.is_file():
        config = replace(get_model_config(load_checkpoint(flows_path, "flows")), without=())
    config = replace(config, **options)
    if network_name == "flows" and config.preset != "paper":
        raise Error(f"`fit flows` needs --preset paper, not {config.preset}, whose initial flow comes from the prior.")
    return replace(config, without=tuple(sorted(set(config.without))))
