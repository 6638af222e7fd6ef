"""Autoscaling, as slackwater_scale_endpoints runs it: observe replicas and requests, then set the count."""

from slackwater.endpoints.autoscaling.wakes import wake

__all__ = ["wake"]
