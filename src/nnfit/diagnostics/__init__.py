"""Statistics from hooks, and the findings read from them."""
