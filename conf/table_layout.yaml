# How a table's file is laid out, for when that cannot be told from the file.
sheet: null
header: null  # true, false, or the number of the line with the names
separator: null
decimal: null
encoding: null
missing: null  # words or numbers that stand for a gap
