name: rnn
