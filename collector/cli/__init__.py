"""The `otel-bridge` program. Each command is a module with `SUMMARY`, `SETTINGS` and `run`."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from collector.cli import collect, convert, doctor, drain, import_, report, resend, salvage, serve, show
from collector.cli.flags import parse
from collector.cli.logs import LogSettings, start_logging
from collector.storage.store import STORAGE_ERRORS
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.log import printable

COMMANDS = {
    "collect": collect,
    "drain": drain,
    "resend": resend,
    "salvage": salvage,
    "serve": serve,
    "convert": convert,
    "import": import_,
    "show": show,
    "report": report,
    "doctor": doctor,
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Each command sets its own.
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        command, given = parse(COMMANDS, arguments)
        start_logging(given.settings(LogSettings))
        return int(command.run(given))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (BridgeError, *STORAGE_ERRORS) as error:
        print(f"otel-bridge: {printable(str(error), 2000)}", file=sys.stderr)
        return 2 if isinstance(error, SettingError) else 1
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
