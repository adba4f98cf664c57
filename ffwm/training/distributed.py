"""The device of a training process, and its rank among the processes that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def compute_dtype(self) -> torch.dtype:
        """bfloat16 if the device supports it natively, else float32. Emulated bfloat16 is many times slower."""
        is_gpu = self.device.type == "cuda"
        has_bfloat16 = torch.cuda.is_bf16_supported(False) if is_gpu else torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if has_bfloat16 else torch.float32

    @contextmanager
    def use_device(self) -> Iterator[None]:
        """Create new tensors on `device`, and autocast to `compute_dtype`."""
        with self.device, torch.autocast(self.device.type, torch.bfloat16, self.compute_dtype == torch.bfloat16):
            yield


CPU_CONTEXT = DistributedContext(torch.device("cpu"))


@contextmanager
def initialize_distributed() -> Iterator[DistributedContext]:
    """Select this process's GPU if there is one, and join the process group when run by `torchrun`."""
    device = CPU_CONTEXT.device
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" not in os.environ:
        yield DistributedContext(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
