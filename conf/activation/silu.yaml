name: silu
_target_: torch.nn.SiLU
