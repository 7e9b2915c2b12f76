"""Keys for S3, and renewing those that expire."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from storagebench.errors import Refused, StorageBenchError

GIVE_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name an --aws-profile."
HOST_ROLE = "this host's role"
FIRST_FETCH_SECONDS = 60.0
# botocore renews keys five minutes or more before they expire, so this gives it ten tries.
RENEWAL_CHECK_SECONDS = 30.0
# How long a rank that already holds the supervisor's keys waits for its own.
SPARE_FETCH_SECONDS = 10.0


@dataclass(frozen=True, repr=False)
class Keys:
    access_key: str
    secret_key: str
    session_token: str | None


@dataclass(frozen=True)
class KeySource:
    """What a host needs to ask botocore for keys."""

    region: str
    profile: str | None = None
    # True for --aws-profile, which wins over keys in variables.
    profile_only: bool = False
    # True to ask for the host's role: web identity, container or instance.
    host_role: bool = False
    # The supervisor's AWS_* variables. They may hold keys.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


class KeyHolder:
    """Holds the current keys. A thread renews them, so no request waits for a renewal."""

    def __init__(self, keys: Keys | None, source: KeySource | None) -> None:
        self.renews = source is not None
        self.last_failure = "their source has given no new ones yet"
        self._keys = keys
        self._error: StorageBenchError | None = None
        self._tried = threading.Event()
        self._closed = threading.Event()
        if source:
            threading.Thread(target=self._renew, args=(source,), name="keys", daemon=True).start()
            # Loading botocore takes CPU time, which must not fall into a timed step.
            self._tried.wait(SPARE_FETCH_SECONDS if keys else FIRST_FETCH_SECONDS)
        if not self._keys:
            self.close()
            message = f"No keys for S3 came from {HOST_ROLE} in {FIRST_FETCH_SECONDS:g} s."
            raise self._error or Refused(message, GIVE_KEYS)

    @property
    def current(self) -> Keys:
        assert self._keys
        return self._keys

    def close(self) -> None:
        self._closed.set()

    def _renew(self, source: KeySource) -> None:
        from storagebench.storage.s3.key_chain import KeyChain

        chain = KeyChain(source)
        while True:
            try:
                self._keys = chain.fetch()
            except StorageBenchError as error:
                # The keys in hand stay in use: they usually last for several more tries.
                self._error, self.last_failure = error, error.message.rstrip(".")
                logging.getLogger(__name__).info("Keys were not renewed. %s", error.message)
            self._tried.set()
            if self._closed.wait(RENEWAL_CHECK_SECONDS):
                return
