"""The `anabranch` command."""

import signal
import sys

from anabranch import _native


def main() -> int:
    # Python's handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["anabranch", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
