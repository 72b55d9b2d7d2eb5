name: deep_cnn
