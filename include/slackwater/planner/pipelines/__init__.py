"""Plans the stages of a pipeline together, and gives each a window. docs/design/planning.md has the method."""
