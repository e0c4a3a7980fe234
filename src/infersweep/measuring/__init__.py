"""Timers, paired sampling, statistics and the state of a device."""
