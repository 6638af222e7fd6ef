"""Sources of signals. Each is one file behind the interface in `base`."""
