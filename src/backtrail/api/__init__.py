"""The functions that `import backtrail` offers."""
