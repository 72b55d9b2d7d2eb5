name: residual
