"""The schema of a v3.0 system description, and the checks that span its parts."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=10**15)]
Capacity = Annotated[float, Field(ge=1)]


class PartSpec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )


class Supply(PartSpec):
    unit_count: Count
    inlet_voltage: Count
    nameplate_power_watts: Count
    efficiency: Literal[
        "Standard", "Bronze", "Silver", "Gold", "Platinum", "Titanium", "Ruby", "Unrated"
    ]


class Power(PartSpec):
    min_psus_active: Count
    psus_configured: list[Supply] = Field(min_length=1)

    @property
    def watts(self) -> int:
        return sum(psu.unit_count * psu.nameplate_power_watts for psu in self.psus_configured)


class Port(PartSpec):
    unit_count: Count
    type: Literal["ethernet", "infiniband", "other"]
    state: Literal["up", "down"]
    speed: Count | None = None
    traffic: list[Literal["management", "data", "metadata", "backend"]] | None = None


class DriveSpec(PartSpec, extra="allow"):
    unit_count: Count
    vendor_name: Text
    model_name: Text
    interface: Literal["nvme", "sas", "sata", "other"]
    media_type: Literal["HDD", "TLC", "QLC", "other"]
    capacity_in_GB: Count


class Chassis(PartSpec):
    model_name: Text
    cpu_model: Text
    cpu_qty: Count
    cpu_cores: Count
    memory_capacity: Count
    rack_units: Count | None = None
    power: Power | None = None


class OperatingSystem(PartSpec):
    name: Text
    version: Text


class Variable(PartSpec):
    name: Text
    value: Text


class ServerSpec(PartSpec):
    friendly_description: Text
    quantity: Count
    chassis: Chassis
    operating_system: OperatingSystem
    networking: list[Port] | None = None
    drives: list[DriveSpec] | None = None
    environment: list[Variable] | None = None
    sysctl: list[Variable] | None = None


class Switch(PartSpec):
    unit_count: Count
    vendor_name: Text
    model_name: Text
    ports: list[Port]
    rack_units: Count
    power: Power | None = None
    configuration: Any = None


class Architecture(PartSpec):
    storage_location: Literal["remote", "local", "remote_and_local"]
    benchmark_API: Literal["file", "object", "daos"]
    product_API: Literal["file", "object", "block"]
    client_footprint: Literal["open_source", "closed_source", "n/a"]
    client_installation: Literal["in_box", "installable", "n/a"]


class Capabilities(PartSpec):
    multi_host: bool
    simultaneous_write: bool
    simultaneous_read: bool
    remap_time_in_seconds: int = Field(ge=0)


class Solution(PartSpec):
    submission_name: Text
    friendly_description: Text
    architecture: Architecture
    capabilities: Capabilities
    usable_capacity_tib: Capacity
    availability: Literal["available", "preview", "RDI"]
    int_client_store_tib: Capacity | None = None


class Device(NamedTuple):
    """A node, client or switch, with the key under which its rack units and power are given."""

    key: str
    quantity: int
    rack_units: int | None
    power: Power | None
    ports: list[Port]


def _nodes(key: str, nodes: list[ServerSpec] | None) -> list[Device]:
    return [
        Device(f"{key}.{n}", node.quantity, node.chassis.rack_units, node.chassis.power, ports)
        for n, node in enumerate(nodes or [])
        for ports in [node.networking or []]
    ]


class SystemUnderTest(PartSpec):
    solution: Solution
    deployment: Literal["onprem", "cloud"]
    clients: list[ServerSpec] = Field(min_length=1)
    product_nodes: list[ServerSpec] | None = None
    product_switches: list[Switch] | None = None
    total_rack_units: int | None = Field(None, ge=0)
    rack_power_supplies: list[Power] | None = None

    @property
    def products(self) -> list[Device]:
        return _nodes("product_nodes", self.product_nodes) + [
            Device(f"product_switches.{n}", s.unit_count, s.rack_units, s.power, s.ports)
            for n, s in enumerate(self.product_switches or [])
        ]

    @property
    def devices(self) -> list[Device]:
        return self.products + _nodes("clients", self.clients)

    @property
    def provisioned_watts(self) -> int | None:
        """Nameplate power of the product's own hardware, spares included."""
        watts = [d.power.watts * d.quantity if d.power else 0 for d in self.products]
        return sum(watts) if self.product_nodes and all(watts) else None

    @property
    def client_gigabits(self) -> int:
        """The speed of all clients' data ports together."""
        return sum(
            client.quantity * port.unit_count * (port.speed or 0)
            for client in self.clients
            for port in client.networking or []
            if port.state == "up" and "data" in (port.traffic or [])
        )


class DescriptionFile(PartSpec):
    system_under_test: SystemUnderTest


class Violation(NamedTuple):
    key: str
    expected: str
    found: object


class SchemaResult(NamedTuple):
    system: SystemUnderTest | None
    violations: list[Violation]


def check_description(content: object) -> SchemaResult:
    try:
        system = DescriptionFile.model_validate(content).system_under_test
    except ValidationError as error:
        return SchemaResult(None, [_violation(details) for details in error.errors()])
    placement = _on_premises if system.deployment == "onprem" else _in_cloud
    checks = (_solution, placement, _networks, _power)
    return SchemaResult(system, [violation for check in checks for violation in check(system)])


def _violation(details: ErrorDetails) -> Violation:
    key = ".".join(map(str, details["loc"])).removeprefix("system_under_test.")
    if details["type"] == "missing":
        return Violation(key, "a value", "nothing")
    if details["type"] == "extra_forbidden":
        return Violation(key, "no such key", "an unknown key")
    expected = "a mapping" if details["type"] == "model_type" else details["msg"]
    return Violation(key, expected.removeprefix("Input should be "), details["input"])


def _solution(system: SystemUnderTest) -> Iterator[Violation]:
    design, able = system.solution.architecture, system.solution.capabilities
    client = [design.client_footprint, design.client_installation]
    if client.count("n/a") == 1:
        key = "solution.architecture.client_installation"
        yield Violation(key, "n/a for both footprint and installation, or for neither", client)
    if (able.remap_time_in_seconds == 0) != (able.simultaneous_write and able.simultaneous_read):
        key = "solution.capabilities.remap_time_in_seconds"
        yield Violation(
            key, "0 exactly when both simultaneous flags are true", able.remap_time_in_seconds
        )


def _on_premises(system: SystemUnderTest) -> Iterator[Violation]:
    for device in system.devices:
        for name, value in (("rack_units", device.rack_units), ("power", device.power)):
            if value is None:
                yield Violation(f"{device.key}: {name}", "a value, on premises", "nothing")
    if not system.product_nodes and system.solution.architecture.storage_location != "local":
        yield Violation("product_nodes", "the storage hardware, unless it is local", "nothing")
    units = sum((device.rack_units or 0) * device.quantity for device in system.products)
    if system.total_rack_units != units:
        expected = f"{units}, the sum over product nodes and switches"
        yield Violation("total_rack_units", expected, system.total_rack_units)


def _in_cloud(system: SystemUnderTest) -> Iterator[Violation]:
    stated: dict[str, object] = {
        "product_switches": system.product_switches,
        "rack_power_supplies": system.rack_power_supplies,
        "total_rack_units": system.total_rack_units,
    }
    for device in system.devices:
        stated[f"{device.key}: rack_units"] = device.rack_units
        stated[f"{device.key}: power"] = device.power
    for key, value in stated.items():
        if value:
            yield Violation(key, "nothing, in a cloud", "a value")


def _networks(system: SystemUnderTest) -> Iterator[Violation]:
    is_local = system.solution.architecture.storage_location == "local"
    if is_local and system.product_switches:
        yield Violation("product_switches", "none, as the storage is local", "switches")
    for device in system.devices:
        if not is_local and not device.ports:
            yield Violation(
                f"{device.key}: networking", "ports, unless storage is local", "nothing"
            )
        if any(port.state == "up" and not (port.speed and port.traffic) for port in device.ports):
            yield Violation(
                f"{device.key}: ports", "speed and traffic for each that is up", "a gap"
            )


def _power(system: SystemUnderTest) -> Iterator[Violation]:
    supplies = {f"{device.key}: power": device.power for device in system.devices}
    for index, rack in enumerate(system.rack_power_supplies or []):
        supplies[f"rack_power_supplies.{index}"] = rack
    for key, power in supplies.items():
        installed = sum(psu.unit_count for psu in power.psus_configured) if power else 0
        if power and power.min_psus_active > installed:
            expected = f"at most the {installed} installed"
            yield Violation(f"{key}.min_psus_active", expected, power.min_psus_active)
