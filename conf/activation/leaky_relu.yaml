name: leaky_relu
_target_: torch.nn.LeakyReLU
