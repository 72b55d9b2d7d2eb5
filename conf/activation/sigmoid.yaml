name: sigmoid
_target_: torch.nn.Sigmoid
