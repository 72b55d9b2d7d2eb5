name: hardtanh
_target_: torch.nn.Hardtanh
