"""The options that `fit` and `prune` share."""

from dataclasses import fields, replace
from typing import Any

import cv2
import torch

from ffwm.training.task import Schedule, Task
from sdk.common.validation import validate_integer
from sdk.errors import Error

_MAX_PARALLELISM = 256
_MAX_STEP_COUNT = 10**9
_MAX_BATCH_SIZE = 4096


def select_set_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return those of the options `names` that the command line set."""
    return {name: options[name] for name in names if options[name] is not None}


def configure_parallelism(thread_count: int, worker_count: int) -> None:
    torch.set_num_threads(validate_integer("--threads", thread_count, 1, _MAX_PARALLELISM))
    validate_integer("--workers", worker_count, 0, _MAX_PARALLELISM)
    cv2.setNumThreads(0)


def resolve_schedule(task: Task, options: dict[str, Any]) -> Schedule:
    """Return the task's default schedule with the values from `options`, validated."""
    schedule = replace(task.schedule, **select_set_options(options, *(field.name for field in fields(Schedule))))
    validate_integer("--steps", schedule.step_count, 1, _MAX_STEP_COUNT)
    validate_integer("--save-every", schedule.save_every, 1, _MAX_STEP_COUNT)
    validate_integer("--batch", schedule.batch_size, task.min_batch_size, _MAX_BATCH_SIZE)
    if not 0 < schedule.learning_rate < 1:
        raise Error(f"--rate must be greater than 0 and less than 1, not {schedule.learning_rate}.")
    return schedule
