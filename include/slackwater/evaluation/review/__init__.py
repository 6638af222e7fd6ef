"""Looking back: the weekly review of the policy, and the report on a rollout."""
