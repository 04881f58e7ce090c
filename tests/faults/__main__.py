"""Puts a runbus binary through a round of faults, and exits with 1 if it broke a promise."""

import argparse
import re
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from .plan import Size
from .results import Results
from .round import Round


def program(name: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(path).resolve()


def part(text: str) -> tuple[int, int]:
    numbers = re.fullmatch(r"(\d+)/(\d+)", text)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise argparse.ArgumentTypeError(f"{text} is not a part, such as 3/8")
    return int(numbers[1]), int(numbers[2])


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("binary", nargs="?", type=program, help="the runbus to test")
    task.add_argument(
        "--add-up", nargs="+", type=Path, metavar="FILE", help="the results of a long round's parts"
    )
    sizes = parser.add_mutually_exclusive_group()
    for size, text in (Size.FULL, "every kind of fault"), (Size.LONG, "5,000 faults, 50M events"):
        sizes.add_argument(f"--{size}", dest="size", action="store_const", const=size, help=text)
    parser.set_defaults(size=Size.SHORT)
    parser.add_argument("--part", type=part, default=(1, 1), help="of the shifts, such as 3/8")
    parser.add_argument("--results", type=Path, metavar="FILE", help="where to keep the results")
    parser.add_argument("--seed", type=int, default=1, help="of every choice (default: 1)")
    parser.add_argument("--only", default="*", metavar="SHIFTS", help="such as 'cluster-*'")
    parser.add_argument(
        "--faults", action="append", default=[], metavar="KINDS", help="such as '*partition*'"
    )
    return parser


def run(round_: Round, results_file: Path | None) -> int:
    # One fault opens more connections than the usual limit allows.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    directory = Path(tempfile.mkdtemp(prefix="runbus-faults-"))
    results = round_.run(directory)
    if results_file:
        results.save(results_file)
    print(results.summary())
    if results.failed:
        return 1
    shutil.rmtree(directory)
    return 0


def add_up(files: list[Path]) -> int:
    results = Results()
    for file in files:
        results.add(Results.load(file))
    print(results.summary())
    shortfalls = results.shortfalls()
    for shortfall in shortfalls:
        print(f"This is no whole long round that has passed: {shortfall}.")
    return 1 if shortfalls else 0


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.add_up:
        return add_up(options.add_up)
    faults = tuple(options.faults)
    round_ = Round(options.binary, options.size, options.seed, options.part, options.only, faults)
    if not round_.chosen():
        parser.error("no shift of this round fits --part, --only and --faults")
    if options.results and not options.results.parent.is_dir():
        parser.error(f"{options.results.parent} is not a directory")
    return run(round_, options.results)


sys.exit(main())
