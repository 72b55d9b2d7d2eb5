name: holdout
share: null  # of the rows, to hold out
