"""The operands of the commands that read files."""

import argparse


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file or folder of OTLP, Tempo, Jaeger, Zipkin or console output, or of saved records; "
        "- is standard input; all are assembled together",
    )
