name: silu
