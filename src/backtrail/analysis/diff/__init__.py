"""What differs between two runs, two groups of runs, two requests or two texts."""
