"""The energy counters of this machine's CPU packages and memory, from the kernel's powercap files."""

from pathlib import Path
from typing import NamedTuple

from slackwater.signals.power.nvml import SensorUnavailable

_LAYOUTS = ("intel-rapl:*", "intel-rapl/intel-rapl:*", "intel-rapl/intel-rapl:*/intel-rapl:*")
"""Flat under /sys/class/powercap, and nested under /sys/devices/virtual/powercap."""


class RaplZone(NamedTuple):
    id: str
    name: str
    joules: float
    wraps_at: float


def zones(powercap: Path) -> list[RaplZone]:
    """Read the package and memory zones, which add up. `core`, `uncore` and `psys` overlap them, and are left out."""
    folders = {path.name: path for layout in _LAYOUTS for path in powercap.glob(layout)}
    found, problem = (
        [],
        SensorUnavailable("absent", f"{powercap} has no RAPL counters, as is usual in a virtual machine"),
    )
    for zone_id, folder in sorted(folders.items()):
        try:
            name = (folder / "name").read_text().strip()
            if name.startswith(("package", "dram")):
                used, most = (int((folder / file).read_text()) / 1e6 for file in ("energy_uj", "max_energy_range_uj"))
                found.append(RaplZone(zone_id, name, used, most))
        except PermissionError:
            problem = SensorUnavailable("denied", f"only root may read {folder / 'energy_uj'}")
        except (OSError, ValueError) as error:
            problem = SensorUnavailable("failed", f"{folder} cannot be read ({type(error).__name__})")
    if not found:
        raise problem
    return found
