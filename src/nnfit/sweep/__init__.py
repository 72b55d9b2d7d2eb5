"""Many runs at once: composing, stacking and ranking."""
