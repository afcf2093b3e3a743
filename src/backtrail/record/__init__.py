"""Recording: the seam that every call passes, and the journal that it writes."""
