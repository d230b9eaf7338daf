"""The flags of `bulkhead serve`, read as the command reads them."""

from bulkhead.cli import options
from bulkhead.cli.main import build_parser


def parse(*flags, **environment):
    return options.read_settings(build_parser().parse_args(["serve", *flags]), environment)
