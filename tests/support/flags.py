"""The flags of `bulkhead serve`, read as the command reads them."""

from bulkhead.cli import options
from bulkhead.cli.main import build_parser


def parse(*flags, **environment):
    arguments = build_parser().parse_args(["serve", *flags])
    options.fill_in(arguments, environment)
    return arguments
