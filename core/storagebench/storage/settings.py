"""The settings that say how a run talks to its store."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from storagebench.settings import (
    FilePath,
    InputFile,
    Primary,
    Repeated,
    Settings,
    Size,
    Tuning,
    Unit,
)
from storagebench.storage.s3.endpoints import parse_endpoints
from storagebench.units import GIB, KIB

Library = Literal["minio", "s3torchconnector", "s3dlio"]


class ObjectStoreSettings(Settings):
    """Keys are no settings, so that they reach no argument, preset or result."""

    section = "Object storage"

    storage_library: Annotated[Library | None, Tuning()] = Field(
        default=None,
        description="The client that moves the data; minio for s3://, s3dlio for az://.",
    )
    endpoint: Annotated[Repeated, AfterValidator(parse_endpoints), Unit("URL"), Tuning()] = Field(
        default=(),
        description="An S3 server; repeat it for several that serve the same bucket. "
        "AWS_ENDPOINT_URL, the profile's or AWS itself unless given.",
    )
    endpoint_spread: Annotated[Literal["round-robin", "rank"] | None, Tuning()] = Field(
        default=None,
        description="Each rank takes the endpoints in turn, or keeps to one; "
        "in turn unless given, except with s3dlio.",
    )
    part_size: Annotated[Size | None, Tuning()] = Field(
        default=None,
        ge=1,
        description="Bytes in one part of an upload, and in one ranged read; "
        "16 MiB unless given, or as much as keeps an object within 10,000 parts.",
    )
    aws_profile: Annotated[str | None, Unit("NAME"), Tuning()] = Field(
        default=None, description="The profile in ~/.aws to take keys from, before any variable."
    )
    region: Annotated[str | None, Unit("NAME"), Tuning()] = Field(
        default=None,
        description="The AWS endpoint's, AWS_REGION, the profile's or us-east-1 unless given.",
    )
    ca_bundle: Annotated[FilePath | None, InputFile(), Tuning()] = Field(
        default=None,
        description="A PEM file of the authorities to trust; AWS_CA_BUNDLE unless given.",
    )
    addressing_style: Annotated[Literal["path", "virtual"] | None, Tuning()] = Field(
        default=None,
        description="Name the bucket in the URL's path or in its host; "
        "in the path unless the server is AWS.",
    )
    sign_payload: Annotated[bool, Tuning()] = Field(
        default=False,
        description="Hash each part for the server to check, which costs the client CPU time.",
    )
    skip_preflight: Annotated[bool, Tuning()] = Field(
        default=False,
        description="Start without trying the bucket from this host, if only the ranks reach it.",
    )


class StoreSettings(ObjectStoreSettings):
    section = "I/O"

    io_mode: Annotated[Literal["auto", "direct", "buffered"], Primary(), Tuning()] = Field(
        default="auto",
        description="Direct I/O bypasses the page cache; auto falls back if it is refused.",
    )
    fadvise: Annotated[Literal["none", "sequential", "dontneed"] | None, Tuning()] = Field(
        default=None,
        description="Hint for buffered I/O; dontneed unless given. "
        "Files are evicted before they are read whatever the hint.",
    )
    io_engine: Annotated[Literal["auto", "native", "threads"], Tuning()] = Field(
        default="auto",
        description="What issues the calls: the C engine for files, or Python threads; "
        "auto takes native wherever it is built.",
    )
    io_threads: Annotated[int | None, Tuning()] = Field(
        default=None, ge=1, le=1024, description="I/O calls that each rank keeps in flight."
    )
    chunk_size: Annotated[Size | None, Tuning()] = Field(
        default=None, ge=4 * KIB, le=GIB, description="Bytes in one I/O call."
    )
    num_buffers: Annotated[int | None, Tuning()] = Field(
        default=None,
        ge=1,
        le=4096,
        description="Buffers of one chunk in each rank's pool, which caps the bytes in flight.",
    )
    cpu_binding: Annotated[Literal["auto", "core", "none"], Tuning()] = Field(
        default="auto",
        description="Keep each rank on a core of its own, which makes small calls cheaper; "
        "auto does on the threads engine, for direct calls of up to 1 MiB to a local drive.",
    )
