"""Presents results in a terminal.

`console`, `text`, `style`, `lines`, `listing` and `progress` are shared. The rest draw for commands.
"""
