class BridgeError(Exception):
    """A fault that the user can mend. Its message is one line that names the cause."""


class SettingError(BridgeError, ValueError):
    """A flag, variable, config key or argument has a value that cannot be used."""
