name: leaky_relu
