# By the number of rows, and by what ties them together.
name: auto
