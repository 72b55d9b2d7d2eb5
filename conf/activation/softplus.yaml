name: softplus
