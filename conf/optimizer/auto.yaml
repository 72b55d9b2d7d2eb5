# The data's own default: on the thermometer, Adam at 0.01.
name: auto
