"""fastrl/cli/parsing/stock.json lets help be shown without torch. Run this file to write it."""

import argparse

import pytest

from fastrl.algorithms.registry import ALGORITHMS
from fastrl.cli.describing import describe, stock_json
from fastrl.cli.parsing import stock
from fastrl.cli.parsing.flags import parsed
from fastrl.config.options import FLAG

TEXTS = ("3", "1e3", "0.5", "none", "true", "8,4", "linear", "a=1", "a=linear", "[[0,1]]", "{")


def behaviour(kind):
    def read(text):
        try:
            return repr(parsed(kind)(text))
        except argparse.ArgumentTypeError as error:
            return str(error)

    return kind is FLAG, kind.shown, kind.optional, [read(text) for text in TEXTS]


def test_the_file_is_up_to_date():
    written = stock.FILE.read_text(encoding="utf-8")
    assert written.splitlines() == stock_json().splitlines(), "run python tests/cli/test_stock.py"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_stored_option_parses_as_its_field_does(name):
    stored = stock.algorithms()[name].options
    for option, (kind, _) in describe(ALGORITHMS[name]).options.items():
        assert behaviour(stored[option][0]) == behaviour(kind), f"stock.py lacks {option}'s kind"


if __name__ == "__main__":
    stock.FILE.write_text(stock_json(), encoding="utf-8")
