"""`infersweep doctor`: whether this machine's device, recipes and timer can be trusted."""
