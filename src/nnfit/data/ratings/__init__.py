"""Tables of users, items and ratings."""
