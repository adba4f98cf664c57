"""`frontalize-train prune`."""

from pathlib import Path
from typing import Any

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_network, save_checkpoint
from ffwm.cli.run_inputs import compute_dataset_digest
from ffwm.cli.training_options import configure_parallelism, resolve_schedule
from ffwm.data.manifest import load_manifest
from ffwm.networks.edge.model import FFWM
from ffwm.networks.registry import get_architecture
from ffwm.tasks.factory import TaskSetup
from ffwm.tasks.pruning import DistillationTask
from ffwm.training.distributed import initialize_distributed
from ffwm.training.loop import get_state_path, run_training, validate_resumable
from ffwm.training.run_record import INITIAL_CHECKPOINT_SETTING, RunSettings, compute_weights_digest
from sdk.errors import Error

# The subdirectory of --out with the training state. Existing runs resume from this name.
_STATE_DIRECTORY_NAME = "imitation"


def prune_frontalizer(
    checkpoint_path: Path,
    data_directory: Path,
    run_directory: Path,
    thread_count: int,
    worker_count: int,
    allow_changes: bool,
    **schedule_options: Any,
) -> None:
    """Write pruned.pt to `run_directory`: the checkpoint at `checkpoint_path` with a pruned generator."""
    configure_parallelism(thread_count, worker_count)
    output_path = run_directory / "pruned.pt"
    if output_path.resolve() == checkpoint_path.resolve():
        raise Error(f"Pruning would overwrite its input, {checkpoint_path}. Set --out to another directory.")
    state_directory = run_directory / _STATE_DIRECTORY_NAME
    validate_resumable(output_path, get_state_path(state_directory, DistillationTask.name))
    checkpoint = load_checkpoint(checkpoint_path, DistillationTask.name)
    config = get_model_config(checkpoint)
    if config.preset != "edge":
        raise Error(f"Only the edge preset can be pruned, but {checkpoint_path} has the {config.preset} preset.")
    teacher_model = restore_network(checkpoint)
    assert isinstance(teacher_model, FFWM)
    setup = TaskSetup(load_manifest(data_directory), run_directory)
    task = DistillationTask(setup.create_split_indices(teacher_model.prior.state_dict()), config, teacher_model)
    task.schedule = resolve_schedule(task, schedule_options)
    settings: RunSettings = {
        "--data": compute_dataset_digest(setup.manifest),
        INITIAL_CHECKPOINT_SETTING: compute_weights_digest(checkpoint["weights"]),
    }
    with initialize_distributed() as context:
        student_path = run_training(
            task, task.schedule, state_directory, context, worker_count, settings, allow_changes
        )
    if context.rank == 0:
        student_checkpoint = load_checkpoint(student_path)
        prefix = get_architecture(task.name, config).weight_prefix
        student_weights = {prefix + name: value for name, value in student_checkpoint["weights"].items()}
        weights = checkpoint["weights"] | student_weights
        save_checkpoint(output_path, task.name, weights, design=student_checkpoint["design"])
        print(f"The weights are in {output_path}")
