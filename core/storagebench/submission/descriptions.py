"""A system's description file: the few values that rules and tables read from either edition."""

import re
from functools import cached_property

from storagebench.submission.fields import Field, FieldSet, boolean, integer, mapping, number, text
from storagebench.submission.system_schema import SchemaResult, check_description

_SOLUTION = "system_under_test.solution"
_V3_FLAGS = f"{_SOLUTION}.capabilities"
_V2_FLAGS = "System.shared_capabilities"


class Description(FieldSet):
    label = "The system's YAML file"
    content = Field(mapping, "")
    multi_host = Field(boolean, f"{_V3_FLAGS}.multi_host", f"{_V2_FLAGS}.multi_host_support")
    simultaneous_write = Field(
        boolean, f"{_V3_FLAGS}.simultaneous_write", f"{_V2_FLAGS}.simultaneous_write_support"
    )
    # The v2.0 example file has two underscores, and most submitters kept them.
    simultaneous_read = Field(
        boolean,
        f"{_V3_FLAGS}.simultaneous_read",
        f"{_V2_FLAGS}.simultaneous_read__support",
        f"{_V2_FLAGS}.simultaneous_read_support",
    )
    remap_seconds = Field(number, f"{_V3_FLAGS}.remap_time_in_seconds")
    location = Field(text, f"{_SOLUTION}.architecture.storage_location", "System.storage_location")
    benchmark_api = Field(text, f"{_SOLUTION}.architecture.benchmark_API")
    product_api = Field(text, f"{_SOLUTION}.architecture.product_API", "System.storage_interface")
    rack_units = Field(integer, "system_under_test.total_rack_units", "System.required_rack_units")

    def mentions(self, key: str) -> bool:
        """Whether `key` appears anywhere in the file, ignoring case and punctuation."""
        return key.replace("_", "") in re.sub("[^a-z]", "", str(self.content).lower())

    @cached_property
    def schema(self) -> SchemaResult:
        """The result of validating the file against the v3.0 schema."""
        return check_description(self.content)
