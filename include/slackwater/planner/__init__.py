"""Where and when jobs run. Pure: no I/O, and time is an argument."""
