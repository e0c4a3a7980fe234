"""The studies. study.py says what one is, registry.py lists them, and handover.py has what they pass each other."""
