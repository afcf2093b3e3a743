"""Python values as JSON that keeps their types, with no pickle and no import chosen by the data.

JSON's own types stay as they are. Anything else becomes an object whose `$bt` key names its kind.
"""

from backtrail.values.encode import dump, encode, opaque
from backtrail.values.plain import plain, unrestorable
from backtrail.values.restore import UnrestorableError, restore

__all__ = ["UnrestorableError", "dump", "encode", "opaque", "plain", "restore", "unrestorable"]
