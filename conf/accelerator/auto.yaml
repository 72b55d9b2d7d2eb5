# A GPU where there is one and the data is large enough to gain.
name: auto
