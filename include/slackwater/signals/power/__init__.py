"""Power readings, and the agent that takes them on a node. Nothing here imports pandas or the store."""
