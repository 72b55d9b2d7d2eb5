name: thermometer
_target_: nnfit.data.thermometer.ThermometerSource
input_scale: 0.1
