"""`python -m mushin_py`: `check`, `lsp`, `doctor` and `tune`."""

import argparse
import gc
import importlib.util
import signal
import sys

from mushin_py._check import without_blas_threads
from mushin_py._errors import DeviceError


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="python -m mushin_py")
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser("check", help="find shape errors in programs, without running them")
    checking.add_argument("files", nargs="+", metavar="FILE", help="a Python file, or a folder of them")
    checking.add_argument("--shapes", action="store_true", help="print each line with its shape beside it")
    checking.add_argument(
        "--disable",
        action="append",
        default=[],
        choices=["shape-assumed", "broadcast", "spelling"],
        help="an error code",
    )
    commands.add_parser(
        "lsp", help="serve shapes and shape errors to an editor, on standard input and output"
    )
    doctor = commands.add_parser("doctor", help="try each OpenCL device, and say how to mend what fails")
    doctor.add_argument("--full", action="store_true", help="check results and speed too, for a bug report")
    tuning = commands.add_parser("tune", help="find and remember a GPU's fastest tile for products")
    tuning.add_argument("--size", type=int, default=2048, help="of the square matrices that are timed")
    arguments = parser.parse_args()
    # Each command imports only what it needs: a check must start quickly, and opens no device.
    if arguments.command == "check":
        gc.set_threshold(1_000_000)  # little of what a check makes is garbage
        with without_blas_threads():
            from mushin_py._check.command import check_files

        status = check_files(arguments.files, arguments.shapes, arguments.disable)
        gc.freeze()  # or Python would search it all for cycles as it exits
        return status
    if arguments.command == "lsp":
        if importlib.util.find_spec("pygls") is None:
            return 'the language server needs pygls: pip install "mushin-py[lsp]"'
        from mushin_py._check.server import serve

        return serve()
    if arguments.command == "tune" and not 128 <= arguments.size <= 16384:
        tuning.error("--size must be from 128, the largest tile, to 16384")
    from mushin_py._backend.opencl.doctor import examine
    from mushin_py._backend.opencl.tuning import tune

    try:
        return 0 if (tune(arguments.size) if arguments.command == "tune" else examine(arguments.full)) else 1
    except DeviceError as error:
        return str(error)


if __name__ == "__main__":
    # As other programs do, end quietly when a reader such as `head` has had enough.
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main())
