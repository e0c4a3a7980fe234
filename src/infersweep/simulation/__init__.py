"""Models of an engine's step times. They do no I/O."""
