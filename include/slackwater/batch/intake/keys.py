"""Idempotency keys. A response is stored in the same transaction as its write, so the write happens at most once."""

import hashlib
import json
from dataclasses import dataclass

from slackwater.batch.intake.store.keys import StoredKey, find_key, save_key
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import InputError


class KeyReusedError(InputError):
    """The key was first used for a different request."""


@dataclass(frozen=True)
class IdempotentWrite:
    """A write under an idempotency key. `id` is a hash of the sender and their key, and `digest` of the request."""

    id: str
    digest: str

    @classmethod
    def of(cls, sender: str, key: str, *asked: object) -> "IdempotentWrite":
        """Keys are scoped to their sender. `asked` describes the request, and must be JSON-serializable."""
        return cls(_hash([sender, key]), _hash(asked))

    def stored_response(self, tx: LedgerTransaction) -> str | None:
        """The response to the key's first use, unless it is unused or expired. Raises if the request differs."""
        found = find_key(tx, self.id, tx.now)
        if found and found.digest != self.digest:
            raise KeyReusedError("This key was first used for a different request. Give each request its own key.")
        return found.answer if found else None

    def save_response(self, tx: LedgerTransaction, response: str) -> None:
        """Store the response. The ledger's lock must have been held since `stored_response` was called."""
        expires_at = tx.now + tx.config.policy.intake.keep_keys
        save_key(tx, StoredKey(self.id, self.digest, expires_at, response), tx.now)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
