"""The fleet and policy in force, and the stored copy that stands in when the files are broken."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from sqlalchemy import select

from slackwater.common.settings import Settings
from slackwater.config import Fleet, Policy, load_fleet, load_policy
from slackwater.errors import InputError, StoreUnavailableError
from slackwater.store import Database, Transaction
from slackwater.store.database import insert_into
from slackwater.store.schema import configs, ledger


@dataclass(frozen=True)
class Configuration:
    fleet: Fleet
    policy: Policy
    problem: str | None = None
    """What is wrong with the files, if this is the stored copy."""

    @cached_property
    def id(self) -> str:
        return f"{self.fleet.fingerprint()}-{self.policy_hash}"

    @cached_property
    def policy_hash(self) -> str:
        return self.policy.fingerprint()


def load_configuration(settings: Settings, store: Database) -> Configuration:
    """The files, or else the last pair that the ledger worked under: a bad edit must not make a job late."""
    try:
        fleet = load_fleet(settings.fleet_path)
        return Configuration(fleet, load_policy(settings.policy_path, fleet))
    except InputError as error:
        if store.is_sqlite and not Path(store.name).exists():
            raise
        try:
            with store.read() as tx:
                config_id = tx.scalar(select(ledger.c.config_id))
                stored = config_id and stored_configuration(tx, config_id)
        except StoreUnavailableError:
            stored = None
        if not stored:
            raise
        return Configuration(stored.fleet, stored.policy, str(error))


def stored_configuration(tx: Transaction, config_id: str) -> Configuration:
    fleet, policy = tx.execute(select(configs.c.fleet, configs.c.policy).where(configs.c.id == config_id)).one()
    return _parsed(fleet, policy)


@lru_cache(maxsize=16)  # The receipts of one sweep mostly share theirs.
def _parsed(fleet: str, policy: str) -> Configuration:
    return Configuration(Fleet.model_validate_json(fleet), Policy.model_validate_json(policy))


def remember(tx: Transaction, config: Configuration) -> None:
    texts = {"fleet": config.fleet.model_dump_json(), "policy": config.policy.model_dump_json()}
    row = {"id": config.id, "policy_hash": config.policy_hash, **texts}
    tx.execute(insert_into(tx, configs).values(row).on_conflict_do_nothing())
