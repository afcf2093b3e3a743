"""What answers the calls at the seam, inside the program: for a replay, a fork and a chaos trial."""
