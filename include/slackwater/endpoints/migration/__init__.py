"""Moving an endpoint: the start, the steps, and the end. docs/reference/migrations.md describes them."""
