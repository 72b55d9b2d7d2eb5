"""The standard engine on several devices."""
