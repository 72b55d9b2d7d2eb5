"""The two engines, both on Lightning's Trainer."""
