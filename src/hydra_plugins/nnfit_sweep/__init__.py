"""nnfit's sweepers and launchers. Every Hydra app imports these, so they import nnfit on use."""
