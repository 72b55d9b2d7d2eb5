"""The colours of every chart. They stay apart for colour-blind readers."""

BLUE = "#1f66c1"
ORANGE = "#d9730d"
INK = "#1c2430"
GREY = "#6b7482"
GRID = "#e3e7ed"
SERIES = (BLUE, ORANGE, "#12917a", "#b0479b", "#55a8dd", "#8a6d1d")
