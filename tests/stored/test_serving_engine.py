"""What was stored about a serving engine opens in later releases. Never change those files."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from storagebench.runs.setup.presets import load_preset
from storagebench.workloads.kvcache.details import KvDetails
from storagebench.workloads.kvcache.serving_engines import IoProfile, io_profile
from tests.stored.test_format1 import assert_holds

STORED = Path(__file__).with_name("serving_engine")


def test_the_fields_of_a_result_are_kept():
    stored = json.loads((STORED / "details.json").read_text())
    for name, value in stored.items():
        adapter = TypeAdapter(KvDetails.model_fields[name].annotation)
        assert_holds(adapter.dump_python(adapter.validate_python(value)), value)


def test_a_preset_keeps_each_part():
    (request,) = load_preset(str(STORED / "preset.toml")).requests()
    spec = request.spec
    own = IoProfile(block_tokens=64, folder_layout="flat", reads_per_request=2)
    assert io_profile(spec.serving_engine, spec) == own
    assert (spec.write_policy, spec.staging_size) == ("selective", 1 << 30)
