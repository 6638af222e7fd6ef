"""The ledger's single row, which is also its lock, and the configurations that it has worked under."""

from datetime import datetime

from sqlalchemy import select, update

from slackwater.config import Fleet, Policy
from slackwater.store import Transaction
from slackwater.store.database import insert_into
from slackwater.store.schema import configs, ledger


def lock(tx: Transaction, config_id: str) -> None:
    """Take the row lock until the transaction ends, and record the configuration in force."""
    tx.execute(update(ledger).values(revision=ledger.c.revision + 1, config_id=config_id))


def save_round(tx: Transaction, planned_at: datetime, warm_start: str | None) -> None:
    tx.execute(update(ledger).values(planned_at=planned_at, memory=warm_start))


def last_planned_at(tx: Transaction) -> datetime | None:
    return tx.scalars(select(ledger.c.planned_at)).first()


def warm_start(tx: Transaction) -> str | None:
    return tx.scalars(select(ledger.c.memory)).first()


def last_config_id(tx: Transaction) -> str | None:
    return tx.scalars(select(ledger.c.config_id)).first()


def save_config(tx: Transaction, config_id: str, policy_hash: str, fleet: Fleet, policy: Policy) -> None:
    texts = {"fleet": fleet.model_dump_json(), "policy": policy.model_dump_json()}
    tx.execute(insert_into(tx, configs).values(id=config_id, policy_hash=policy_hash, **texts).on_conflict_do_nothing())


def config_json(tx: Transaction, config_id: str) -> tuple[str, str]:
    """The stored fleet and policy."""
    fleet, policy = tx.execute(select(configs.c.fleet, configs.c.policy).where(configs.c.id == config_id)).one()
    return fleet, policy
