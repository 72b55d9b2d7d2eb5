"""Image files, in folders or named by a table."""
