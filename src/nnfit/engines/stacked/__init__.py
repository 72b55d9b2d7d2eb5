"""The stacked engine: K copies of one small network, trained at once."""
