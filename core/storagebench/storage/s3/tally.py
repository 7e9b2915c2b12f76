"""Counting one endpoint's traffic, both in the rank's meters and under the endpoint's own name."""

from storagebench.measure.meters import DIRECTIONS, Direction, Meters

# The histogram of the time from sending a read until its answer begins.
FIRST_BYTE = "storage.read.first_byte"
# The time spent on copies that a library forces on us.
COPY_NS = "copy_ns"
ENDPOINT_MARK = "@"


class Tally:
    def __init__(self, meters: Meters, endpoint: str) -> None:
        self.meters = meters
        self._suffix = ENDPOINT_MARK + endpoint
        self._names = {
            way: (f"{way}.bytes{self._suffix}", way + self._suffix) for way in DIRECTIONS
        }

    def finished(self, direction: Direction, payload_bytes: int, duration_ns: int) -> None:
        """A call that the server has acknowledged."""
        bytes_name, latency_name = self._names[direction]
        self.meters.request(direction, payload_bytes, duration_ns)
        self.meters.add(bytes_name, payload_bytes)
        self.meters.observe(latency_name, duration_ns)

    def streamed(self, payload_bytes: int) -> None:
        """Bytes that have left a library, within an upload that counts as one call."""
        self.meters.add("storage.write.bytes", payload_bytes)
        self.meters.add(self._names["write"][0], payload_bytes)

    def sent(self) -> None:
        self.meters.add("requests" + self._suffix)

    def retried(self) -> None:
        self.meters.add("storage.retries")
        self.meters.add("retries" + self._suffix)

    def failed(self) -> None:
        """The engine counts the rank's own errors."""
        self.meters.add("errors" + self._suffix)

    def hidden(self) -> None:
        """The library splits and repeats requests without telling."""
        for name in ("hidden.requests", "hidden.retries", "hidden" + self._suffix):
            self.meters.add(name)
