"""Losses to train on, and scores to report."""
