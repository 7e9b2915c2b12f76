"""`objects run`."""

from cyclopts import App

from storagebench_tui.cli.run_command import add_workload_command

app = App(name="objects", help="Put and get many objects.")
add_workload_command(app, "objects", "Put unique objects, then get them back.")
