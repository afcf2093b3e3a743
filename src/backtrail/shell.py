"""Commands that are shown for the user to type, quoted for the shell of this machine."""

import os
import re
import shlex


def command_line(*words: str) -> str:
    return " ".join(map(windows_word, words)) if os.name == "nt" else shlex.join(words)


def windows_word(word: str) -> str:
    if re.fullmatch(r"[\w.:=/\\~+-]+", word):
        return word
    # Backslashes are text, except before a quote.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
