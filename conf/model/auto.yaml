# The data's own default: on the thermometer, an MLP of 13 units.
name: auto
