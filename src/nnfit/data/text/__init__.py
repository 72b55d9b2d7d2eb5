"""Tables with a column of text."""
