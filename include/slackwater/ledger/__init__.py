"""The one record of who holds which GPUs when. Every change takes one lock, so no two can overbook."""

from slackwater.ledger.ledger import Ledger

__all__ = ["Ledger"]
