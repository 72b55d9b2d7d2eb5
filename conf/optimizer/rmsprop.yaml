# On the thermometer the rate follows the model: 0.01 for the line, 0.001 for a network.
name: rmsprop
