"""The Muon optimizer (Jordan et al. 2024): Nesterov momentum with an orthogonalized update for each weight matrix."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
# 1 - _MOMENTUM, without its rounding error.
_GRADIENT_WEIGHT = 0.05
# The root mean square of a typical AdamW update.
_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_STEP_COUNT = 5
# The linear, cubic and quintic coefficients of the iteration.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, accepts convolution kernels and a `dtype` other than bfloat16, which many CPUs lack.

    Updates are scaled to the magnitude of AdamW's, so both optimizers use the same learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
                momentum.lerp_(parameter.grad, _GRADIENT_WEIGHT)
                update = parameter.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self.dtype)
                step_size = _UPDATE_RMS * group["lr"] * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(_orthogonalize_matrix(update).view(parameter.shape), alpha=-step_size)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value of `matrix` toward 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
