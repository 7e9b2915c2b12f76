"""The user's own folders, for presets, results, test data and the app's state."""

from pathlib import Path
from typing import Literal

import platformdirs

from storagebench.version import APP_NAME

# Stands in for the home of a user who has none, as under a container's arbitrary uid. Reading
# finds nothing there, and writing is refused like any other path that the user may not write.
NO_HOME = Path("/no-home-folder")


def user_path(kind: Literal["config", "data", "cache", "state"]) -> Path:
    try:
        path: Path = getattr(platformdirs, f"user_{kind}_path")(APP_NAME)
    except RuntimeError:
        return NO_HOME / kind
    # Older releases of platformdirs leave "~" in the path instead of raising.
    return path if path.is_absolute() else NO_HOME / kind
