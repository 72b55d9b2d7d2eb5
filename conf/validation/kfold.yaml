name: kfold
folds: null  # by default 5
