"""`completion`: the script that makes Tab work."""

from typing import Literal

from cyclopts import App

from storagebench.errors import ExitCode, Refused
from storagebench.version import APP_NAME
from storagebench_tui.cli.terminal import Injected

EPILOGUE = f"""Save it where your shell looks, making the folder if need be:
bash: {APP_NAME} completion bash > ~/.local/share/bash-completion/completions/{APP_NAME}
zsh:  {APP_NAME} completion zsh > ~/.zfunc/_cyclopts_{APP_NAME}
fish: {APP_NAME} completion fish > ~/.config/fish/completions/{APP_NAME}.fish
For zsh, keep that name, and add ~/.zfunc to fpath before compinit."""

app = App(name="completion", help_epilogue=EPILOGUE)


@app.default
def completion(
    shell: Literal["bash", "zsh", "fish"] | None = None, /, *, terminal: Injected
) -> int:
    """
    Parameters
    ----------
    shell
        The one that you are using, unless given.
    """
    from cyclopts.completion import ShellDetectionError

    from storagebench_tui.cli.main import build_completing_app

    try:
        terminal.write(build_completing_app().generate_completion(shell=shell))
    except ShellDetectionError:
        raise Refused("Cannot tell which shell this is.", "Name it: bash, zsh or fish.") from None
    return ExitCode.DONE
