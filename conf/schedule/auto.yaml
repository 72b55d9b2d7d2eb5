# The data's own default: on the thermometer, constant.
name: auto
