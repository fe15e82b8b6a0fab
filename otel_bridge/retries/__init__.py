"""All that decides whether a span is the next attempt of an earlier one. `finder.py` is the way in."""
