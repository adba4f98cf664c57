"""The record of a run's options and inputs, which decides whether a command may resume its training state."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor

from sdk.errors import Error

# Everything that affects a run's result, keyed by the name that messages use. An input's value is its digest.
RunSettings = dict[str, str | int | float]

# Setting names are stored in the training state, so they must not be reworded.
INITIAL_CHECKPOINT_SETTING = "the starting checkpoint"
_DIGEST_PREFIX = "sha256:"
_DIGEST_CHARACTER_COUNT = 16


class RunStage(TypedDict):
    """The consecutive steps that were trained with the same settings."""

    first_step: int
    settings: RunSettings | None
    """None for the steps of a training state that has no record."""


def compute_digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part).digest())
    return _DIGEST_PREFIX + digest.hexdigest()[:_DIGEST_CHARACTER_COUNT]


def compute_weights_digest(weights: Mapping[str, Tensor]) -> str:
    """Hash the values of CPU tensors in the order of their names, independently of their file and memory layout."""
    return compute_digest(weights[name].detach().to(torch.float32).numpy().tobytes() for name in sorted(weights))


def resolve_history(
    state: dict[str, Any] | None, state_path: Path, settings: RunSettings, step_count: int, allow_changes: bool
) -> list[RunStage]:
    """Return the stages of the run that continues `state` with `settings`, or raise `Error` if it may not.

    `allow_changes` starts a new stage if `settings` differ from those of the last stage.
    """
    if state is None:
        return [RunStage(first_step=1, settings=settings)]
    history: list[RunStage] = state.get("history", [RunStage(first_step=1, settings=None)])
    stored_settings = history[-1]["settings"]
    if stored_settings == settings:
        return history
    completed_steps = state["step"]
    if stored_settings and stored_settings.get(INITIAL_CHECKPOINT_SETTING) != settings.get(INITIAL_CHECKPOINT_SETTING):
        alternative = "repeat the command that started it"
    elif completed_steps >= step_count:
        alternative = f"continue it with --resume-with-changes and --steps above {completed_steps}"
    elif not allow_changes:
        alternative = "add --resume-with-changes to continue it with these options"
    else:
        return [*history, RunStage(first_step=completed_steps + 1, settings=settings)]
    raise Error(
        f"{state_path} holds a run at step {completed_steps} that was trained with "
        f"{_describe_differences(stored_settings, settings)}. Set --out to another directory, or {alternative}."
    )


def describe_earlier_stages(history: list[RunStage]) -> list[str]:
    """Return a sentence for each stage but the last, which states how it differs from the last."""
    settings = history[-1]["settings"] or {}
    return [
        f"Steps {stage['first_step']} to {next_stage['first_step'] - 1} were trained with "
        f"{_describe_differences(stage['settings'], settings)}."
        for stage, next_stage in pairwise(history)
    ]


def _describe_differences(stored_settings: RunSettings | None, settings: RunSettings) -> str:
    if stored_settings is None:
        return "unknown options and inputs, which its release did not record"
    differences = [
        f"{name} {stored_settings.get(name, 'unset')} (now {settings.get(name, 'unset')})"
        for name in stored_settings | settings
        if stored_settings.get(name) != settings.get(name)
    ]
    return ", ".join(differences) or "the current options and inputs"
