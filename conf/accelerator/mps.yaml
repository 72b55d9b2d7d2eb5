# Apple's GPU.
name: mps
