"""Writes the folders around the runs, and the example with its three faults."""

import hashlib
from datetime import datetime
from pathlib import Path

from storagebench.errors import Refused
from storagebench.mlperf.editions import LATEST_EDITION, Division, Edition
from storagebench.submission.code_images import POOL_MARKER, image_name
from storagebench.submission.example.runs import HOST_MEMORY_GIB, RunWriter, write_files
from storagebench.user_folders import user_path

SUBMITTER = "Example"
PLANTED_FAULTS = "a slow training run, checkpoints written without fsync, and a lost log"
_SOURCE = {"README.md": "The benchmark's source goes here.\n"}
_FIRST_RUN = {Edition.V2: datetime(2025, 7, 1, 9), Edition.V3: datetime(2026, 7, 1, 9)}


def _description(name: str, edition: Edition) -> dict[str, object]:
    if edition is Edition.V2:
        flags = ("multi_host_support", "simultaneous_write_support", "simultaneous_read__support")
        return {
            "System": {
                "name": name,
                "storage_location": "remote",
                "storage_interface": "file",
                "required_rack_units": 4,
                "shared_capabilities": dict.fromkeys(flags, True),
            }
        }

    def nodes(role: str, quantity: int) -> list[object]:
        supply = {
            "unit_count": 2,
            "inlet_voltage": 230,
            "nameplate_power_watts": 1200,
            "efficiency": "Titanium",
        }
        chassis = {
            "model_name": "Example server",
            "cpu_model": "Example CPU",
            "cpu_qty": 1,
            "cpu_cores": 16,
            "memory_capacity": HOST_MEMORY_GIB,
            "rack_units": 2,
            "power": {"min_psus_active": 1, "psus_configured": [supply]},
        }
        port = {
            "unit_count": 2,
            "type": "ethernet",
            "state": "up",
            "speed": 200,
            "traffic": ["data"],
        }
        node = {
            "friendly_description": role,
            "quantity": quantity,
            "chassis": chassis,
            "networking": [port],
            "operating_system": {"name": "Linux", "version": "6.8"},
        }
        return [node]

    solution = {
        "submission_name": name,
        "friendly_description": "An invented flash array",
        "architecture": {
            "storage_location": "remote",
            "benchmark_API": "file",
            "product_API": "file",
            "client_footprint": "open_source",
            "client_installation": "in_box",
        },
        "capabilities": {
            **dict.fromkeys(("multi_host", "simultaneous_write", "simultaneous_read"), True),
            "remap_time_in_seconds": 0,
        },
        "usable_capacity_tib": 100,
        "availability": "available",
    }
    return {
        "system_under_test": {
            "solution": solution,
            "deployment": "onprem",
            "product_nodes": nodes("Storage server", 2),
            "clients": nodes("Client", 1),
            "total_rack_units": 4,
        }
    }


def _write_code_image(root: Path) -> str:
    """Writes the code image, and returns the pointer line for its runs."""
    digest = hashlib.md5("".join(*_SOURCE.items()).encode(), usedforsecurity=False).hexdigest()
    image = {**_SOURCE, ".code-hash.json": {"hash": digest}}
    write_files(root / SUBMITTER / image_name(digest), image)
    write_files(root / SUBMITTER, {POOL_MARKER: ""})
    return f"md5-tree-v2:{digest}"


def start_system(
    root: Path, name: str, edition: Edition, division: Division = Division.CLOSED
) -> RunWriter:
    """Writes a system's description and the submitter's code, and returns a run writer."""
    submitter = root / division / SUBMITTER
    described = {f"{name}.yaml": _description(name, edition), f"{name}.pdf": "%PDF-1.4\n"}
    write_files(submitter / "systems", described)
    if edition is Edition.V2:
        write_files(submitter / "code", _SOURCE)
    code_image = _write_code_image(root) if edition is Edition.V3 else ""
    return RunWriter(
        submitter / "results" / name, edition, division, code_image, _FIRST_RUN[edition]
    )


def write_example(edition: Edition | None = None) -> Path:
    """Writes the example afresh in the user's cache folder, where it can be looked at."""
    edition = edition or LATEST_EDITION
    root = user_path("cache") / f"example-{edition}" / SUBMITTER
    try:
        writer = start_system(root, "flash-array", edition)
        runs = writer.training("unet3d", au=(95.1, 96.4, 96.2, 87.3, 96.6, 96.5))
        (runs[1] / "dlio.log").unlink(missing_ok=True)
        writer.checkpointing("llama3-8b", fsync=False)
        if edition is Edition.V3:
            writer.kv_cache()
            writer.vector_database()
    except OSError as error:
        raise Refused(
            f"Cannot write the example in {root}: {error.strerror}.",
            "Point XDG_CACHE_HOME at a folder that you can write to.",
        ) from None
    return root
