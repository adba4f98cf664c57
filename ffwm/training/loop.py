"""The training loop for every task."""

import copy
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_weights, save_checkpoint
from ffwm.data.sample import Batch
from ffwm.output_guards import lock_output
from ffwm.training.distributed import CPU_CONTEXT, DistributedContext
from ffwm.training.metrics_logger import MetricsLogger
from ffwm.training.run_record import RunSettings, RunStage, describe_earlier_stages, resolve_history
from ffwm.training.task import Schedule, Task
from sdk.errors import Error

_HELD_OUT_BATCH_COUNT = 3
_PREVIEW_SAMPLE_COUNT = 8
_MAX_GRADIENT_NORM = 5.0
# Warmup takes a tenth of the steps, up to this many.
_MAX_WARMUP_STEPS = 100
# The learning rate decays linearly over this fraction of the steps, to a fraction of its peak.
_DECAY_FRACTION = 0.6
_FINAL_LEARNING_RATE_FACTOR = 0.02
# The rate of the exponential moving average (EMA) of the weights is 1 at step 1, and falls to this minimum.
_MIN_EMA_RATE = 0.005
_EMA_WARMUP_STEPS = 5


class _BatchDataset(Dataset):
    def __init__(self, task: Task, sample_indices: range) -> None:
        self.task = task
        self.sample_indices = sample_indices

    def __getitem__(self, batch_index: int) -> Batch:
        return self.task.create_batch(batch_index, self.sample_indices)


def run_training(
    task: Task,
    schedule: Schedule,
    run_directory: Path,
    context: DistributedContext = CPU_CONTEXT,
    worker_count: int = 0,
    input_settings: RunSettings | None = None,
    allow_changes: bool = False,
) -> Path:
    """Train `task`, resuming from the state in `run_directory` if there is one. Return the path of the EMA weights.

    `input_settings` identifies whatever else affects the result besides `task.config`, `schedule` and the process
    count. Resuming requires all of them to match the state's record, unless `allow_changes` is set.
    """
    state_path = get_state_path(run_directory, task.name)
    weights_path = run_directory / f"{task.name}.pt"
    settings: RunSettings = {
        "--steps": schedule.step_count,
        "--batch": schedule.batch_size,
        "--rate": schedule.learning_rate,
        "the process count": context.world_size,
        **(input_settings or {}),
    }
    with lock_output(weights_path) if context.rank == 0 else nullcontext():
        validate_resumable(weights_path, state_path)
        state = _load_training_state(state_path, task, context)
        history = resolve_history(state, state_path, settings, schedule.step_count, allow_changes)
        if state is None or state["step"] < schedule.step_count:
            _train(task, schedule, weights_path, context, worker_count, state, history)
        elif context.rank == 0:
            # The process may have been killed between saving the final state and saving its weights.
            _save_weights(weights_path, task, state["weights"])
            print(f"The run in {run_directory} had already finished its {schedule.step_count} steps.")
    if context.rank == 0:
        for description in describe_earlier_stages(history):
            print(description)
    return weights_path


def get_state_path(run_directory: Path, network_name: str) -> Path:
    return run_directory / f"{network_name}.state.pt"


def validate_resumable(weights_path: Path, state_path: Path) -> None:
    if weights_path.exists() and not state_path.exists():
        raise Error(
            f"{weights_path} exists without the training state {state_path.relative_to(weights_path.parent)}, so "
            "training would overwrite it instead of resuming. Set --out to another directory."
        )


def _train(
    task: Task,
    schedule: Schedule,
    weights_path: Path,
    context: DistributedContext,
    worker_count: int,
    state: dict[str, Any] | None,
    history: list[RunStage],
) -> None:
    """Run the steps after `state`, and save checkpoints with `history` in the directory of `weights_path`."""
    run_directory = weights_path.parent
    model = task.to(context.device).model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    ema_model = copy.deepcopy(model).eval()
    optimizers = task.create_optimizers(schedule.learning_rate, context.compute_dtype)
    peak_learning_rates = [optimizer.param_groups[0]["lr"] for optimizer in optimizers]
    stateful_objects: list[nn.Module | torch.optim.Optimizer] = [model, *optimizers]
    completed_steps = 0
    if state:
        restore_weights(ema_model, state["weights"])
        for stateful_object, state_dict in zip(stateful_objects, state["parts"], strict=True):
            stateful_object.load_state_dict(state_dict)
        completed_steps = state["step"]

    parallel_task = DistributedDataParallel(task, find_unused_parameters=True) if context.world_size > 1 else task
    dataset = _BatchDataset(task, range(context.rank * schedule.batch_size, (context.rank + 1) * schedule.batch_size))
    loader = DataLoader(dataset, None, sampler=range(completed_steps, schedule.step_count), num_workers=worker_count)
    log_directory = run_directory / "tensorboard" / task.name
    logger = MetricsLogger(log_directory, completed_steps, schedule.step_count) if context.rank == 0 else None
    for step, batch in enumerate(loader, completed_steps + 1):
        torch.manual_seed(step)
        task.trained_sample_count = (step - 1) * schedule.batch_size * context.world_size
        with context.use_device():
            losses = parallel_task(_move_batch(batch, context.device))
        torch.stack(list(losses.values())).sum().backward()
        if not nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM).isfinite():
            raise Error(
                f"Training diverged at step {step}: the gradient is not finite. The last checkpoint is unchanged; "
                f"repeat the command with a --rate below {schedule.learning_rate} and --resume-with-changes."
            )
        for optimizer, peak_learning_rate in zip(optimizers, peak_learning_rates, strict=True):
            optimizer.param_groups[0]["lr"] = peak_learning_rate * _compute_schedule_factor(step, schedule.step_count)
            optimizer.step()
            optimizer.zero_grad()
        _update_ema(ema_model, model, step)
        if logger is None:
            continue
        logger.log_step(step, losses)
        if step % schedule.save_every == 0 or step == schedule.step_count:
            state_dicts = [stateful_object.state_dict() for stateful_object in stateful_objects]
            save_checkpoint(
                get_state_path(run_directory, task.name),
                task.name,
                ema_model.state_dict(),
                design=task.config.to_dict(),
                parts=state_dicts,
                step=step,
                history=history,
            )
            _save_weights(weights_path, task, ema_model.state_dict())
            held_out_losses = compute_held_out_losses(task, ema_model, context) if task.has_held_out_data else {}
            logger.log_checkpoint(step, held_out_losses, _render_previews(task, ema_model, context))


def _save_weights(weights_path: Path, task: Task, weights: dict[str, Tensor]) -> None:
    save_checkpoint(weights_path, task.name, _convert_kernels_to_fp16(weights), design=task.config.to_dict())


@torch.no_grad()
def compute_held_out_losses(
    task: Task, model: nn.Module, context: DistributedContext = CPU_CONTEXT, batch_count: int = _HELD_OUT_BATCH_COUNT
) -> dict[str, float]:
    """Return the mean of each loss over fixed batches of the held-out split."""
    torch.manual_seed(0)
    batches = [
        _move_batch(task.create_batch(batch_index, range(task.schedule.batch_size), held_out=True), context.device)
        for batch_index in range(batch_count)
    ]
    with context.use_device():
        batch_losses = [task.compute_losses(model, batch) for batch in batches]
    return {name: sum(losses[name].item() for losses in batch_losses) / batch_count for name in batch_losses[0]}


@torch.no_grad()
def _render_previews(task: Task, model: nn.Module, context: DistributedContext) -> list[Tensor]:
    batch = _move_batch(task.create_batch(0, range(_PREVIEW_SAMPLE_COUNT), task.has_held_out_data), context.device)
    with context.use_device():
        return task.render_previews(model, batch)


def _load_training_state(state_path: Path, task: Task, context: DistributedContext) -> dict[str, Any] | None:
    state = load_checkpoint(state_path, task.name) if state_path.exists() else None
    if state and not state.keys() >= {"parts", "step"}:
        raise Error(f"{state_path} holds weights but no training state. Set --out to another directory.")
    if state and (stored_config := get_model_config(state)) != task.config:
        raise Error(
            f"{state_path} was trained with {stored_config} and cannot resume with {task.config}. "
            "Set --out to another directory."
        )
    if context.world_size > 1:
        steps_by_rank: list[object] = [None] * context.world_size
        distributed.all_gather_object(steps_by_rank, state and state["step"])
        if len(set(steps_by_rank)) > 1:
            raise Error(
                f"The processes read different steps from {state_path}: {steps_by_rank}. "
                "Set --out to a directory on a shared file system."
            )
    return state


def _move_batch(batch: Batch, device: torch.device) -> Batch:
    return {name: values.to(device) for name, values in batch.items()}


def _compute_schedule_factor(step: int, step_count: int) -> float:
    """Return the learning rate as a fraction of its peak: linear warmup, a constant phase, then linear decay."""
    warmup_factor = step / min(_MAX_WARMUP_STEPS, 1 + step_count // 10)
    decay_factor = _FINAL_LEARNING_RATE_FACTOR + (1 - step / step_count) / _DECAY_FRACTION
    return min(warmup_factor, 1.0, decay_factor)


@torch.no_grad()
def _update_ema(ema_model: nn.Module, model: nn.Module, step: int) -> None:
    ema_rate = max(_MIN_EMA_RATE, _EMA_WARMUP_STEPS / (step - 1 + _EMA_WARMUP_STEPS))
    for (name, average), value in zip(ema_model.state_dict().items(), model.state_dict().values(), strict=True):
        if average.is_floating_point():
            # Spectral norm's singular vectors are copied, because their average would not have unit length.
            average.lerp_(value, 1 if name.endswith(("._u", "._v")) else ema_rate)


def _convert_kernels_to_fp16(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Hidden convolution kernels are nearly all of a checkpoint's size, and float16 is precise enough for them."""
    return {name: value.half() if value.ndim == 4 and "head" not in name else value for name, value in weights.items()}
