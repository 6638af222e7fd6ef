"""The one record of who holds which GPUs when. Every change takes one lock, so no two can overbook."""

from slackwater.batch.ledger.ledger import Ledger

__all__ = ["Ledger"]
