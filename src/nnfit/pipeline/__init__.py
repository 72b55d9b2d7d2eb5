"""A run's life: from a config to a plan, trained jobs and a finished folder."""
