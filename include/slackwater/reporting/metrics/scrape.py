"""One scrape: all the metrics, read in one transaction."""

import logging
from collections.abc import Callable, Iterable, Iterator

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import SlackwaterError
from slackwater.reporting.metrics import batch, costs, endpoints, intake, signals, sites
from slackwater.reporting.metrics.gauges import Gauge, Sample, as_text
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store import DBAPIError

log = logging.getLogger(__name__)
STORE_UP = Gauge("store_up", "Whether the store could be read. While it is 0, there is no other metric.")
CONFIG_OK = Gauge("config_ok", "0 while fleet.yaml or policy.yaml is broken, and the last good pair is in use.")
PART_UP = Gauge("metrics_part_up", "0 if this part of the metrics could not be worked out, and is missing.", "part")


def scrape(ledger: Ledger, scope: DagScope) -> bytes:
    """Jobs and receipts count only if their DAG is in `scope`."""
    try:
        with ledger.reading() as tx:
            return as_text([STORE_UP(1), CONFIG_OK(tx.config.problem is None), *_parts(tx, scope)])
    except SlackwaterError as error:
        log.warning("There are no metrics just now. %s", error)
        return as_text([STORE_UP(0)])


def _parts(tx: LedgerTransaction, scope: DagScope) -> Iterator[Sample]:
    parts: dict[str, Callable[[], Iterable[Sample]]] = {
        "signals": lambda: signals.samples(tx),
        "sites": lambda: sites.samples(tx),
        "batch": lambda: batch.samples(tx, scope),
        "intake": lambda: intake.samples(tx),
        "endpoints": lambda: endpoints.samples(tx),
        "costs": lambda: costs.samples(tx),
    }
    for name, read in parts.items():
        try:
            found = [*read(), PART_UP(1, name)]
        except DBAPIError:
            raise
        except Exception:  # One record that cannot be read must not silence every alert.
            log.exception("The metrics of %s could not be worked out.", name)
            found = [PART_UP(0, name)]
        yield from found
