"""`make chaos`: jobs on the production topology while its parts fail. See docs/design/testing.md."""
