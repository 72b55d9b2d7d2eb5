name: gru
