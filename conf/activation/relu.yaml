name: relu
_target_: torch.nn.ReLU
