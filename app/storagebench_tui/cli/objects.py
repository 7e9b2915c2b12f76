"""`objects run`."""

from cyclopts import App

from storagebench_tui.cli.run_command import workload_command

app = App(name="objects", help="Put and get many objects.")
app.command(workload_command("objects", "Put unique objects, then get them back."), name="run")
