"""The two ways to train a job: standard, with its DDP form, and stacked."""
