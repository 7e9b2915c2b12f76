"""The three fixed options of a v3.0 KV-cache submission, and how a run sequences them."""

from typing import NamedTuple


class KvOption(NamedTuple):
    model: str
    num_users: int
    cpu_mem_gb: int
    max_concurrent_allocs: int

    def flags(self) -> dict[str, object]:
        """What each rank is started with."""
        return {
            "model": self.model,
            "num-users": self.num_users,
            "duration": 300,
            "gpu-mem-gb": 0,
            "cpu-mem-gb": self.cpu_mem_gb,
            "max-concurrent-allocs": self.max_concurrent_allocs,
            "generation-mode": "none",
        }


KV_OPTIONS = {
    "1": KvOption("llama3.1-8b", 200, 0, 16),
    "2": KvOption("llama3.1-8b", 100, 4, 16),
    "3": KvOption("llama3.1-70b-instruct", 70, 0, 4),
}
KV_SEED = 42
KV_TRIALS = 3
KV_OPTION_DELAY_SECONDS = 90
