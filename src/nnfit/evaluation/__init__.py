"""Judging a fit: splits, baselines, blending, intervals and the verdict."""
