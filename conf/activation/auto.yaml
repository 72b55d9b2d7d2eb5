# The data's own default: on the thermometer, tanh.
name: auto
