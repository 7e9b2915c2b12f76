"""Keys for S3, and where they come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

GIVE_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name an --aws-profile."
HOST_ROLE = "this host's role"
FIRST_FETCH_SECONDS = 60.0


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
