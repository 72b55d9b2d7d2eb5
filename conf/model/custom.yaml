# Your own nn.Module, named by model._target_. See docs/extending.md.
name: custom
