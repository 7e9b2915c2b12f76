"""The settings that say how many ranks run, and where."""

import os
import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from storagebench.cluster.host_list import MAX_RANKS, is_this_host, read_hosts, slots_by_host
from storagebench.errors import BadSetting
from storagebench.settings import (
    InputFile,
    MayStartWithDash,
    Primary,
    Repeated,
    Settings,
    SpaceSeparated,
    Tuning,
    Unit,
    absolute_path,
)

LAUNCHER_SETTINGS = ("mpi_bin", "mpi_params", "mpi_btl", "allow_run_as_root", "oversubscribe")
_SECRET_WITH_VALUE = re.compile(r"\b([A-Z_]*(?:SECRET|TOKEN|PASSWORD|_KEY)[A-Z_]*)(?:=| +[^-\s])")


class RankSettings(Settings):
    section = "Ranks"

    num_processes: Annotated[int | None, Primary()] = Field(
        default=None, ge=1, le=MAX_RANKS, description="Ranks: processes that do I/O together."
    )
    hosts: Annotated[
        Repeated, SpaceSeparated(), Unit("HOST[:SLOTS]|FILE"), InputFile(), Tuning()
    ] = Field(
        default=(),
        description="Hosts to run on, separated by spaces or commas, or a host file. "
        "Loopback names are simulated hosts on this machine.",
    )
    exec_type: Annotated[Literal["local", "mpi"] | None, Tuning()] = Field(
        default=None, description="How ranks start; mpi if hosts or a launcher flag are given."
    )
    mpi_bin: Annotated[str | None, Unit("NAME|PATH"), InputFile(), Tuning()] = Field(
        default=None, description="The launcher: mpiexec, mpirun or srun; found unless given."
    )
    mpi_params: Annotated[Repeated, MayStartWithDash(), Tuning()] = Field(
        default=(), description="More flags for the launcher, in quotes."
    )
    mpi_btl: Annotated[Literal["auto", "vader", "tcp"], Tuning()] = Field(
        default="auto", description="Open MPI's transport: shared memory (vader) or TCP."
    )
    allow_run_as_root: Annotated[bool, Tuning()] = Field(
        default=False, description="Let Open MPI run as root, as other launchers always do."
    )
    oversubscribe: Annotated[bool, Tuning()] = Field(
        default=False, description="Allow more ranks on a host than it has slots."
    )

    @field_validator("hosts")
    @classmethod
    def _parse_hosts(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        """Read host files now, so that a saved run does not depend on them."""
        return read_hosts(given)

    @field_validator("mpi_bin")
    @classmethod
    def _name_or_absolute_path(cls, given: str | None) -> str | None:
        if given is not None and (os.sep in given or not given.strip()):
            return absolute_path(given)
        return given

    @field_validator("mpi_params")
    @classmethod
    def _splittable(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for text in given:
            if "\0" in text:
                raise ValueError("it holds a NUL character")
            shlex.split(text)
        if secret := _SECRET_WITH_VALUE.search(" ".join(given)):
            raise BadSetting(
                "mpi-params",
                f"--mpi-params would show {secret[1]} to other users and store it in the result.",
                "Leave it out: keys in this shell reach every rank by themselves.",
            )
        return given

    @model_validator(mode="after")
    def _refuse_mpi_settings_for_local_ranks(self) -> Self:
        if self.exec_type == "local":
            self.refuse_changed(*LAUNCHER_SETTINGS, reason="with --exec-type local")
            names = list(slots_by_host(self.hosts))
            if len(names) > 1 or not all(map(is_this_host, names)):
                message = "Local ranks cannot run on several hosts, or on another one."
                raise BadSetting("hosts", message, "Use --exec-type mpi.")
        return self

    @property
    def uses_mpi(self) -> bool:
        if self.exec_type:
            return self.exec_type == "mpi"
        fields = RankSettings.model_fields
        return any(getattr(self, n) != fields[n].default for n in ("hosts", *LAUNCHER_SETTINGS))

    @property
    def launcher_words(self) -> list[str]:
        return [word for text in self.mpi_params for word in shlex.split(text)]
