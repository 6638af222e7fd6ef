"""What slackwater_scale_endpoints does: see each endpoint's replicas and requests, and size it."""

from slackwater.endpoints.autoscaling.wakes import wake

__all__ = ["wake"]
