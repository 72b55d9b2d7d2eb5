name: gelu
