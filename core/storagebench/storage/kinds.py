"""The kinds of store and what each can do. Code outside this package asks these, not the scheme."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StoreKind:
    schemes: tuple[str, ...]
    # False where writes are discarded, so that there is nothing to verify, keep or clean up.
    keeps_data: bool = True
    # A folder in each host's file system, which hosts may or may not share.
    is_local_path: bool = False
    # One service for all hosts, where each call is a request and each object is put in parts.
    is_remote: bool = False
    has_page_cache: bool = False
    has_native_engine: bool = False
    default_threads: int = 4
    # Functions, as `module:name` in this package. Each is imported on first use, since a store
    # may bring a heavy library with it. `backends.py` shows how they are called.
    plan_io: str
    open: str
    preflight: str | None = None


STORE_KINDS = (
    StoreKind(
        schemes=("file", "direct"),
        is_local_path=True,
        has_page_cache=True,
        has_native_engine=True,
        plan_io="posix.store:plan_file_io",
        open="posix.store:FileStore",
    ),
    StoreKind(
        schemes=("s3", "az", "gs"),
        is_remote=True,
        # A request spends more of its time waiting than a call to a file does.
        default_threads=8,
        plan_io="s3.part_size:plan_object_io",
        open="s3.factory:open_object_store",
        preflight="s3.preflight:try_locations",
    ),
    StoreKind(
        schemes=("null",), keeps_data=False, plan_io="null:plan_null_io", open="null:NullStore"
    ),
)
KIND_OF_SCHEME = {scheme: kind for kind in STORE_KINDS for scheme in kind.schemes}
