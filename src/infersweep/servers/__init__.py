"""Launches OpenAI-compatible servers, sends them requests, and reads their streams."""
