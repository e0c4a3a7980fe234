"""Model structure from a config.json, and the catalogue of devices."""
