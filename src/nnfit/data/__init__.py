"""Data sources, and the folds and batches cut from them."""
