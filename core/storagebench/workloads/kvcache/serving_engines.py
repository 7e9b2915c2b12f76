"""How LMCache, vLLM and SGLang use their file back ends, as profiles that flags can change."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Literal

from pydantic import JsonValue

from storagebench.settings import Settings

EngineName = Literal["lmcache", "vllm", "sglang"]
RankFiles = Literal["separate", "shared"]
Flush = Literal["each", "end"]
Publish = Literal["in-place", "rename"]
FolderLayout = Literal["numbered", "flat", "hashed"]
PresenceCheck = Literal["index", "stat"]


@dataclass(frozen=True, kw_only=True)
class IoProfile:
    """Each field is the setting of the same name. The defaults apply without a serving engine."""

    block_tokens: int | None = None
    rank_files: RankFiles = "separate"
    io_mode: Literal["auto", "direct", "buffered"] = "auto"
    flush: Flush = "each"
    publish: Publish = "in-place"
    folder_layout: FolderLayout = "numbered"
    presence_check: PresenceCheck = "index"
    reads_per_request: int = 0


PARTS = tuple(field.name for field in fields(IoProfile))
FILE_ONLY_PARTS = ("io_mode", "flush", "publish")


@dataclass(frozen=True)
class ServingEngine:
    title: str
    # The release and the back end that the profile follows.
    version: str
    backend: str
    profile: IoProfile


SERVING_ENGINES: dict[EngineName, ServingEngine] = {
    "lmcache": ServingEngine(
        "LMCache",
        "0.5.7.post1",
        "server, fs_native adapter",
        IoProfile(
            block_tokens=256,
            io_mode="buffered",
            flush="end",
            publish="rename",
            folder_layout="flat",
            presence_check="stat",
        ),
    ),
    "vllm": ServingEngine(
        "vLLM",
        "0.35.0",
        "fs offloading tier",
        IoProfile(
            block_tokens=64,
            rank_files="shared",
            flush="end",
            publish="rename",
            folder_layout="hashed",
            presence_check="stat",
            reads_per_request=1,
        ),
    ),
    "sglang": ServingEngine(
        "SGLang",
        "1.0.1",
        "HiCache file back end",
        IoProfile(
            # An assumed --page-size: SGLang's fallback of 1 would make a file for each token.
            block_tokens=64,
            io_mode="buffered",
            flush="end",
            publish="rename",
            folder_layout="flat",
            presence_check="stat",
            reads_per_request=1,
        ),
    ),
}


def io_profile(
    engine: EngineName | None, settings: Settings, *, on_files: bool = True
) -> IoProfile:
    """The engine's profile, with the parts that the settings give put in its place."""
    profile = SERVING_ENGINES[engine].profile if engine else IoProfile()
    if not on_files:
        profile = replace(profile, **{part: getattr(IoProfile, part) for part in FILE_ONLY_PARTS})
    given = {part: value for part, value in settings if part in PARTS}
    return replace(
        profile, **{p: value for p, value in given.items() if value not in (None, "auto")}
    )


def changed_parts(engine: EngineName, profile: IoProfile) -> list[str]:
    own = SERVING_ENGINES[engine].profile
    return [part for part in PARTS if getattr(profile, part) != getattr(own, part)]


def describe_engine(engine: EngineName, profile: IoProfile) -> dict[str, JsonValue]:
    """For the plan and the result: the engine, what was set, and which parts are not its own."""
    known = SERVING_ENGINES[engine]
    identity = {"name": engine, "version": known.version, "backend": known.backend}
    return {**identity, **asdict(profile), "changed": [*changed_parts(engine, profile)]}
