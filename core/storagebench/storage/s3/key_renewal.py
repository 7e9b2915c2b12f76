"""Renewing S3 keys that expire."""

import logging
import threading

from storagebench.errors import Refused, StorageBenchError
from storagebench.storage.s3.keys import FIRST_FETCH_SECONDS, GIVE_KEYS, HOST_ROLE, Keys, KeySource

# botocore renews keys five minutes or more before they expire, so this gives it ten tries.
RENEWAL_CHECK_SECONDS = 30.0
# How long a rank that already holds the supervisor's keys waits for its own.
SPARE_FETCH_SECONDS = 10.0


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
