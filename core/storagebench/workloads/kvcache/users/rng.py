"""Small random streams, one for each user, so that no user's draws depend on another's."""

import hashlib

_MASK = (1 << 64) - 1
_UNIT = 1 / (1 << 53)


class Rng:
    """Knuth's 64-bit congruential generator: 8 bytes of state, where `random` takes 2,500."""

    __slots__ = ("_state",)

    def __init__(self, *name: object) -> None:
        digest = hashlib.blake2b(repr(name).encode(), digest_size=8).digest()
        self._state = int.from_bytes(digest, "little")

    def random(self) -> float:
        """Uniform in [0, 1)."""
        self._state = state = (self._state * 6364136223846793005 + 1442695040888963407) & _MASK
        return (state >> 11) * _UNIT

    def randint(self, low: int, high: int) -> int:
        """Uniform over the whole numbers from `low` to `high`, both included."""
        return low + int(self.random() * (high - low + 1))
