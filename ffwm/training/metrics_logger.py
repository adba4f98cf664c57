"""Logging of losses and preview images, to standard output and TensorBoard."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter


class MetricsLogger:
    def __init__(self, log_directory: Path, completed_steps: int, total_steps: int) -> None:
        # Discard the events that an interrupted run logged after its last checkpoint.
        self._writer = SummaryWriter(str(log_directory), purge_step=completed_steps + 1)
        self._total_steps = total_steps
        self._recent_losses: dict[str, list[float]] = defaultdict(list)
        self._start_time = time.monotonic()

    def log_step(self, step: int, losses: dict[str, Tensor]) -> None:
        for name, value in zip(losses, torch.stack(list(losses.values())).tolist(), strict=True):
            self._recent_losses[name].append(value)
            self._writer.add_scalar(f"training/{name}", value, step)

    def log_checkpoint(self, step: int, held_out_losses: dict[str, float], preview_rows: list[Tensor]) -> None:
        """Log the arguments, and print the mean training losses since the previous checkpoint."""
        for name, value in held_out_losses.items():
            self._writer.add_scalar(f"held_out/{name}", value, step)
        if preview_rows:
            grid = torch.cat([torch.cat(row.unbind(), 2) for row in preview_rows], 1)
            self._writer.add_image("samples", grid.flip(0).float().clamp(0, 1), step)
        self._writer.flush()
        training_summary = _format_losses({name: fmean(values) for name, values in self._recent_losses.items()})
        progress = f"step {step}/{self._total_steps}, {time.monotonic() - self._start_time:.0f} s:"
        print(progress, training_summary, "| held out:", _format_losses(held_out_losses) or "no data", flush=True)
        self._recent_losses.clear()


def _format_losses(losses: dict[str, float]) -> str:
    return " ".join(f"{name} {value:.3f}" for name, value in losses.items())
