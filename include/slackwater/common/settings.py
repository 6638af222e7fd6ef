"""Where a project keeps its configuration and its store."""

import os
from dataclasses import dataclass, field
from pathlib import Path

HOME_VARIABLE = "SLACKWATER_HOME"
STORE_VARIABLE = "SLACKWATER_STORE_URL"


@dataclass(frozen=True)
class Settings:
    home: Path
    store_url: str = field(repr=False)

    @classmethod
    def load(cls, home: Path | str | None = None, store_url: str | None = None) -> "Settings":
        """Arguments first, then the environment, then the working folder and a SQLite file in it."""
        folder = Path(home or os.environ.get(HOME_VARIABLE) or ".").expanduser().absolute()
        return cls(folder, store_url or os.environ.get(STORE_VARIABLE) or sqlite_url(folder / "slackwater.db"))

    @property
    def fleet_path(self) -> Path:
        return self.home / "include" / "config" / "fleet.yaml"

    @property
    def policy_path(self) -> Path:
        return self.home / "include" / "config" / "policy.yaml"


def sqlite_url(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
