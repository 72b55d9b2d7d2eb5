name: adamw
lr: 0.01
