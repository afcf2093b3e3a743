"""Presents results in a terminal.

`text`, `lines`, `listing` and `page` lay out and print plain lines. `console`, `style` and `progress` serve
what Rich draws. The rest draw for commands.
"""
