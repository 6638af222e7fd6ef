"""The fleet and policy in force, and the stored copy that stands in when the files are broken."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from slackwater.batch.ledger.store import state
from slackwater.common.settings import Settings
from slackwater.config import Fleet, Policy, load_fleet, load_policy
from slackwater.errors import InputError, StoreUnavailableError
from slackwater.store import Database, Transaction


@dataclass(frozen=True)
class Configuration:
    """The fleet and the policy together."""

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
    """Load the files, or else the last good configuration from the store: a bad edit must not make a job late."""
    try:
        fleet = load_fleet(settings.fleet_path)
        return Configuration(fleet, load_policy(settings.policy_path, fleet))
    except InputError as error:
        if store.is_sqlite and not Path(store.name).exists():
            raise
        try:
            with store.read() as tx:
                config_id = state.last_config_id(tx)
                stored = config_id and stored_configuration(tx, config_id)
        except StoreUnavailableError:
            stored = None
        if not stored:
            raise
        return Configuration(stored.fleet, stored.policy, str(error))


def stored_configuration(tx: Transaction, config_id: str) -> Configuration:
    return _parsed(*state.config_json(tx, config_id))


@lru_cache(maxsize=16)  # The receipts of one sweep mostly share theirs.
def _parsed(fleet: str, policy: str) -> Configuration:
    return Configuration(Fleet.model_validate_json(fleet), Policy.model_validate_json(policy))
