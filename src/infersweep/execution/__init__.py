"""Supervised workers, leases and facts about the host."""
