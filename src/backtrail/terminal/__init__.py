"""Presents results in a terminal.

`console`, `text`, `style`, `listing` and `progress` are shared. Each other module draws for a command.
"""
