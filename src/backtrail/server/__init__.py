"""`backtrail serve`: the pages, the OTLP receiver and the metrics, behind one guard."""
