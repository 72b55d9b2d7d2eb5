"""Lightning callbacks that watch a network train."""
