"""Estimates of prefill and decode times, made without a server."""
