"""The ledger's queries. Each runs in its caller's transaction."""
