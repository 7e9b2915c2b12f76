"""GPU memory through torch, reached from pinned buffers. Imported only for --gpu-device."""

import threading
from contextlib import nullcontext

import torch

from storagebench.errors import BadSetting, RunFailed
from storagebench.units import count_of, format_bytes
from storagebench.workloads.kvcache.tiers.memory import STAGING_BYTES, Bytes


def find_devices(kind: str, count: int, rank: int = 0) -> list[str]:
    """The devices of one rank; ranks that share a host take them in turn."""
    if kind == "cpu":
        return ["cpu"] * count
    present = torch.cuda.device_count()
    if present < count:
        raise BadSetting(
            "gpu-device",
            f"--gpu-device cuda needs {count_of(count, 'GPU')}, and torch finds {present}.",
            "Lower --num-gpus, or leave --gpu-device out to model the GPU tier.",
        )
    return [f"cuda:{(rank * count + number) % present}" for number in range(count)]


class GpuMemory:
    def __init__(self, device: str, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self._device = torch.device(device)
        self._is_cuda = self._device.type == "cuda"
        self._own = threading.local()
        try:
            self._bytes = torch.zeros(size_bytes, dtype=torch.uint8, device=self._device)
            if self._is_cuda:
                torch.cuda.synchronize(self._device)
        except RuntimeError as error:
            raise RunFailed(
                f"Cannot get {format_bytes(size_bytes)} on {device} for the GPU tier: "
                f"{str(error).partition('. ')[0]}.",
                "Lower --gpu-mem-gb: the driver needs some of a GPU's memory too.",
            ) from None

    def new_staging(self) -> Bytes:
        staging: Bytes = torch.empty(
            STAGING_BYTES, dtype=torch.uint8, pin_memory=self._is_cuda
        ).numpy()
        return staging

    def put(self, offset: int, data: Bytes) -> None:
        self._copy(self._bytes[offset : offset + len(data)], torch.from_numpy(data))

    def get(self, offset: int, into: Bytes) -> None:
        self._copy(torch.from_numpy(into), self._bytes[offset : offset + len(into)])

    def _copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """Copy on this thread's own stream, so that it waits for no other thread's copies."""
        if not hasattr(self._own, "stream"):
            self._own.stream = torch.cuda.Stream(self._device) if self._is_cuda else None
        stream = self._own.stream
        with torch.cuda.stream(stream) if stream else nullcontext():
            target.copy_(source, non_blocking=True)
        if stream:
            stream.synchronize()
