"""Plain nn.Modules, sized by the data's spec."""
