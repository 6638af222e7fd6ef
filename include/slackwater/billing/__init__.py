"""What a schedule costs and emits. It is pure, and the only place where energy, demand and rent are priced."""
