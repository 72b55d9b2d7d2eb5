# All rows train, and no score says how the model does on new ones.
name: none
