"""One endpoint of one location: what its traffic is counted under, and its faults named by."""

from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters
from storagebench.storage.location import Location
from storagebench.storage.s3.faults import Fault
from storagebench.storage.s3.tally import Tally

# Codes for a call that we can do without, where the keys or the server do not offer it.
NOT_ALLOWED = ("AccessDenied", "NotImplemented")


class RequestFailed(RunFailed):
    """`code` is S3's name for the error, if it gave one."""

    code: str | None = None


class Remote:
    def __init__(self, location: Location, endpoint: str, meters: Meters, keys_from: str) -> None:
        self.location = location
        self.endpoint = endpoint
        self.tally = Tally(meters, endpoint)
        self._keys_from = keys_from

    def failure(self, action: str, key: str, fault: Fault) -> RequestFailed:
        self.tally.failed()
        error = RequestFailed(
            f"Cannot {action} {self.location.describe(key)} at {self.endpoint}: {fault.cause}.",
            fault.remedy.format(keys_from=self._keys_from),
        )
        error.code = fault.code
        return error
