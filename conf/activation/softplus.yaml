name: softplus
_target_: torch.nn.Softplus
