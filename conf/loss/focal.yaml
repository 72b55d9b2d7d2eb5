name: focal
