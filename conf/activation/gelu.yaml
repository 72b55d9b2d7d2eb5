name: gelu
_target_: torch.nn.GELU
