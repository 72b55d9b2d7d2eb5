name: adam
lr: 0.01
