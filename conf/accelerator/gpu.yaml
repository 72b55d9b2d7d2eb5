# CUDA.
name: gpu
