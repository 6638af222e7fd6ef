"""Idempotency keys. An answer is stored in the transaction that made it, so a write happens once or not at all."""

import hashlib
import json
from dataclasses import dataclass

from sqlalchemy import delete, select

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import InputError
from slackwater.store.database import upsert
from slackwater.store.schema.intake import idempotency_keys

_c = idempotency_keys.c


class KeyReusedError(InputError):
    """The key was first used for something else."""


@dataclass(frozen=True)
class Key:
    id: str
    digest: str

    @classmethod
    def of(cls, sender: str, key: str, *asked: object) -> "Key":
        """Each sender has keys of their own. `asked` is anything that JSON can hold."""
        return cls(_hash([sender, key]), _hash(asked))

    def answer(self, tx: LedgerTransaction) -> str | None:
        """The first answer, if the key has been used and has not expired."""
        query = select(_c.digest, _c.answer).where(_c.id == self.id, _c.expires_at > tx.now)
        found = tx.execute(query).first()
        if found and found.digest != self.digest:
            raise KeyReusedError("This key was first used for a different request. Give each request its own key.")
        return str(found.answer) if found else None

    def keep(self, tx: LedgerTransaction, answer: str) -> None:
        """The ledger's lock must have been held since `answer` was asked."""
        expires_at = tx.now + tx.config.policy.intake.keep_keys
        tx.execute(delete(idempotency_keys).where(_c.expires_at <= tx.now))
        upsert(tx, idempotency_keys, [vars(self) | {"expires_at": expires_at, "answer": answer}])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
