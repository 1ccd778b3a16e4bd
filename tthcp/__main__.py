"""The entry point of the `tthcp` command, and of `python -m tthcp`."""

import gc
import sys

import tthcp


def main() -> int:
    """Run the command line, once it is certain that the packages that it imports are tthcp's."""
    try:
        tthcp.check_packages()
    except ImportError as error:
        print(f"tthcp: error: {error}", file=sys.stderr)
        return 1
    from workflow import cli

    exit_status = cli.main()
    # At exit, Python would spend up to two seconds collecting the libraries' objects.
    # Triton, which torch-geometric imports, would then print a long report of leaked objects.
    if "triton" not in sys.modules:
        gc.freeze()
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
