"""`hosts`."""

from cyclopts import App
from pydantic import Field

from storagebench.cluster.settings import RankSettings
from storagebench.errors import BadSetting, ExitCode
from storagebench.runs.setup.options import Flags
from storagebench.storage.location import Location, LocationText
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.terminal import Terminal

SUMMARY = "Describe hosts and flag their differences."


class HostsOptions(RankSettings):
    section = "Survey"

    target: LocationText | None = Field(
        default=None, description="A folder whose mount and device each host describes."
    )
    dry_run: bool = Field(default=False, description="Show the launch command and do nothing.")


def _hosts(flags: Flags, terminal: Terminal) -> int:
    from storagebench.runs.running.host_inventory import inventory_hosts, one_rank_a_host
    from storagebench.runs.running.stopping import stop_on_signals
    from storagebench_tui.report.hosts import inventory_blocks, launch_section

    options = HostsOptions.parse(flags)
    locations = [Location.parse(options.target)] if options.target else []
    if not all(location.kind.is_local_path for location in locations):
        raise BadSetting("target", "Only a folder has a mount to describe.", "Give its path.")
    if options.dry_run:
        placement = one_rank_a_host(options)[1]
        command = list(placement.launch.command) if placement.launch else None
        document = {"ranks_by_host": placement.ranks_by_host, "launch_command": command}
        terminal.show(document, [launch_section(placement.ranks_by_host, command)])
        return ExitCode.DONE
    with stop_on_signals() as stop:
        survey = inventory_hosts(options, locations, stop)
    terminal.show(survey, inventory_blocks(survey))
    return ExitCode.DONE


app = App(
    name="hosts",
    help=SUMMARY,
    default_command=settings_command(
        _hosts, [HostsOptions], SUMMARY, omit=("num-processes", "oversubscribe")
    ),
)
