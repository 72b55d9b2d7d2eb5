name: tanh
_target_: torch.nn.Tanh
