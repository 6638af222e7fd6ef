"""The public REST API, under /slackwater/api/v1. docs/reference/api.md describes it."""
