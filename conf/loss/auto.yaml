# mse for a quantity, and cross_entropy for classes.
name: auto
