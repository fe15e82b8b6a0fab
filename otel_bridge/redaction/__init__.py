"""All that finds a secret. `redactor.py` is the way in."""
