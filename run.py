#!/usr/bin/env python3
"""The same program as the `tthcp` command."""

import sys

from tthcp.__main__ import main

if __name__ == "__main__":
    sys.exit(main())
