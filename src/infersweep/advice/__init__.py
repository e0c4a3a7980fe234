"""Answers that are worked out from the studies' rows."""
