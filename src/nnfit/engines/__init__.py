"""The two ways to train an ensemble: standard, with its DDP form, and stacked."""
