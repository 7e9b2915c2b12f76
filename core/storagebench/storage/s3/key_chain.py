"""botocore's credential chain. Imported on demand, as only S3 needs it."""

import os
import re
from typing import Any

from botocore.config import Config
from botocore.credentials import (
    ProfileProviderBuilder,
    RefreshableCredentials,
    SharedCredentialProvider,
    create_credential_resolver,
)
from botocore.exceptions import PartialCredentialsError
from botocore.session import Session

from storagebench.errors import Refused, StorageBenchError
from storagebench.storage.s3.keys import GIVE_KEYS, HOST_ROLE, Keys, KeySource, read_aws_config

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_HOST_ROLE_METHODS = ("container-role", "iam-role")
_EXPORT_KEYS = 'Export keys first: eval "$(aws configure export-credentials --format env)"'
_REASON_LIMIT = 300


class NoKeys(Refused):
    """No source in the chain is set up."""


class KeyChain:
    """Keys from variables or a profile (keys, role, sign-on, process), or from the host's role."""

    def __init__(self, source: KeySource) -> None:
        self._source = source
        self._host_role = source.host_role
        self._profile = source.profile or "default"
        self._credentials: Any = None

    @property
    def origin(self) -> str:
        """Where the keys come from, for messages."""
        if not self._source.profile_only and self._source.variables.keys() & _KEY_VARIABLES[:2]:
            return "the environment"
        return HOST_ROLE if self._host_role else f"the profile {self._profile}"

    @property
    def expires(self) -> bool:
        return isinstance(self._credentials, RefreshableCredentials)

    def fetch(self) -> Keys:
        """The current keys; botocore renews them first if they expire soon."""
        try:
            self._credentials = self._credentials or self._resolver().load_credentials()
            frozen = self._credentials and self._credentials.get_frozen_credentials()
        except StorageBenchError:
            raise
        except Exception as error:  # noqa: BLE001 - providers pass on errors of any type
            raise self._refusal(error) from None
        if not frozen:
            raise NoKeys(f"No keys for S3 were found, and {self.origin} gave none.", GIVE_KEYS)
        if not re.fullmatch(r"[ -~]+", f"{frozen.access_key}{frozen.secret_key}{frozen.token}"):
            message = f"A key in {self.origin} holds a line break or a character outside ASCII."
            raise Refused(message, "Copy it again.")
        return Keys(frozen.access_key, frozen.secret_key, frozen.token)

    def _resolver(self) -> Any:
        variables = self._source.variables
        # botocore reads the rest, such as AWS_ENDPOINT_URL_STS, only from the environment.
        os.environ.update({k: text for k, text in variables.items() if k not in _KEY_VARIABLES})
        session = _Session(self._source)
        builder = _ProfileProviders(session, region_name=self._source.region)
        resolver = create_credential_resolver(session, region_name=self._source.region)
        resolver.insert_before("shared-credentials-file", builder.stored_keys(self._profile))
        assume_role = resolver.get_provider("assume-role")
        assume_role._profile_provider_builder = builder
        assume_role._prompter = self._refuse_mfa
        if not self._source.profile_only:
            keys = {name: variables[name] for name in _KEY_VARIABLES if name in variables}
            if "AWS_SECRET_ACCESS_KEY" in keys and "AWS_ACCESS_KEY_ID" not in keys:
                raise PartialCredentialsError(provider="env", cred_var="AWS_ACCESS_KEY_ID")
            resolver.get_provider("env").environ = keys
        if not self._host_role:
            for method in _HOST_ROLE_METHODS:
                resolver.remove(method)
            # A web identity in variables is a host's role too; one in the profile is not.
            resolver.get_provider("assume-role-with-web-identity")._disable_env_vars = True
        return resolver

    def _refuse_mfa(self, prompt: str) -> str:
        raise Refused(f"The profile {self._profile} asks for an MFA code.", _EXPORT_KEYS)

    def _refusal(self, error: Exception) -> Refused:
        if isinstance(error, PartialCredentialsError):
            missing = str(error.kwargs["cred_var"])
            remedy = GIVE_KEYS if "key" in missing.lower() else "Add it."
            return Refused(f"{missing} is missing from {self.origin}.", remedy)
        reason = " ".join(str(error).split()).rstrip(".")[:_REASON_LIMIT]
        if self.origin == HOST_ROLE:
            message = f"No keys for S3 were found, and {HOST_ROLE} gave none: {reason}."
            return Refused(message, GIVE_KEYS)
        is_sso = re.search("SSO|Token", type(error).__name__)
        remedy = f"Run: aws sso login --profile {self._profile}" if is_sso else "Check the profile."
        return Refused(f"No keys for S3 came from {self.origin}: {reason}.", remedy)


class _Session(Session):  # type: ignore[misc]
    """A session on the profiles as `read_aws_config` parses them."""

    def __init__(self, source: KeySource) -> None:
        no_profiles: dict[str, Any] = {"profiles": {}}
        self._parsed_config = no_profiles if source.host_role else read_aws_config(source.variables)
        super().__init__(profile=source.profile if source.profile_only else None)
        settings = self.get_component("config_store")
        settings.set_config_variable("profile", source.profile)
        for file_setting in ("config_file", "credentials_file"):
            settings.set_config_variable(file_setting, os.devnull)
        settings.set_config_variable("metadata_service_timeout", 2)
        settings.set_config_variable("metadata_service_num_attempts", 2)
        limits = Config(connect_timeout=5, read_timeout=15, retries={"total_max_attempts": 2})
        self.set_default_client_config(limits)

    @property
    def full_config(self) -> dict[str, Any]:
        return self._parsed_config


class _ProfileProviders(ProfileProviderBuilder):  # type: ignore[misc]
    """Takes a profile's stored keys from the session, where botocore would parse the files."""

    def stored_keys(self, profile_name: str) -> Any:
        profiles = self._session.full_config["profiles"]
        return SharedCredentialProvider(os.devnull, profile_name, lambda file_name: profiles)

    def providers(self, profile_name: str, disable_env_vars: bool = False) -> list[Any]:
        return [self.stored_keys(profile_name), *super().providers(profile_name, disable_env_vars)]
