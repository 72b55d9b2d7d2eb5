name: thermometer
input_scale: 0.1
