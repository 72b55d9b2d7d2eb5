"""Saved models: loading, predicting and exporting."""
