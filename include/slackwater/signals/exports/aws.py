"""The JSON of `aws ec2 describe-spot-price-history`: one record for each change of an instance's price."""

from collections.abc import Sequence
from datetime import UTC

import numpy as np

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries
from slackwater.signals.exports.units import USD_PER_GPU_HOUR
from slackwater.signals.tables.clock import HOUR
from slackwater.signals.tables.instants import Seconds, candidates
from slackwater.signals.tables.table import Table, key, show

_ONE_GPU_SIZES = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge")
_GPUS = {f"{family}.{size}": 1 for family in ("g4dn", "g5", "g6", "g6e") for size in _ONE_GPU_SIZES}
_GPUS |= {f"{family}.{size}xlarge": 8 if size == 48 else 4 for family in ("g5", "g6", "g6e") for size in (12, 24, 48)}
_GPUS |= {"g2.2xlarge": 1, "g2.8xlarge": 4, "g3s.xlarge": 1, "g3.4xlarge": 1, "g3.8xlarge": 2, "g3.16xlarge": 4}
_GPUS |= {"g4dn.12xlarge": 4, "g4dn.metal": 8, "p2.xlarge": 1, "p2.8xlarge": 8, "p2.16xlarge": 16}
_GPUS |= {"p3.2xlarge": 1, "p3.8xlarge": 4, "p3.16xlarge": 8, "p3dn.24xlarge": 8, "p4d.24xlarge": 8, "p4de.24xlarge": 8}
_GPUS |= {"p5.4xlarge": 1, "p5.48xlarge": 8, "p5e.48xlarge": 8, "p5en.48xlarge": 8, "p6-b200.48xlarge": 8}


def recognises(names: Sequence[str]) -> bool:
    return {"timestamp", "spotprice", "instancetype"} <= set(map(key, names))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    newest = _times(table, request).max()
    table = request.narrow(table, "instance types", "InstanceType")
    table = request.narrow(table, "availability zones", "AvailabilityZone", default=request.hints.zone)
    table = request.narrow(
        table, "products", "ProductDescription", default="Linux/UNIX", aliases={"Linux": "Linux/UNIX"}
    )
    instance = table.column("InstanceType")
    gpus = request.hints.gpus_per_instance or _GPUS.get(instance.text(0).lower())
    if gpus is None:
        raise instance.error(0, f"the number of GPUs in {show(instance.text(0))} is unknown. Give --gpus-per-instance.")
    start = _times(table, request)
    changes, index = np.unique(start, return_inverse=True)
    # The file does not say when it was made, so its last price holds for an hour, or until its newest record.
    end = np.append(changes[1:], max(changes[-1] + HOUR, newest))[index]
    return PublishedSeries(table.column("SpotPrice"), start, end, USD_PER_GPU_HOUR, start, decimal=".", divisor=gpus)


def _times(table: Table, request: ConvertRequest) -> Seconds:
    return candidates(request.read_times(table.column("Timestamp")), UTC)[0]
