"""Moving an endpoint: the start, the steps, and the end. docs/migrations.md describes them."""
