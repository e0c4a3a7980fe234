"""From a config to jobs, and what each job does."""
