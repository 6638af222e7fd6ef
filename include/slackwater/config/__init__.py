"""fleet.yaml and policy.yaml: their models and their loaders."""

from slackwater.config.fleet import Fleet, Pool, Site
from slackwater.config.fleet_file import load_fleet
from slackwater.config.policy import Policy, load_policy

__all__ = ["Fleet", "Policy", "Pool", "Site", "load_fleet", "load_policy"]
