"""`selfplay compare` says whether runs, stages or groups of seeds differ on the same held-out cases."""

from argparse import ArgumentParser, BooleanOptionalAction

from selfplay.results.comparison.compare import compare
from selfplay.support.terminal import say


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay compare", description="Compare each with the first, or one with its own start.")
    forms = "RUN (its best), RUN@start, RUN@warm_start, RUN@3, RUN@last; seeds: SWEEP, SWEEP:GROUP, RUN,RUN, 'PATTERN*'"
    parser.add_argument("selections", metavar="RUNS", nargs="+", help=forms)
    parser.add_argument("--metric", help="by default the game's headline")
    parser.add_argument("--policy", help="by default each one")
    parser.add_argument("--lower-is-better", action=BooleanOptionalAction, help="by default as the game declares")
    parser.add_argument("--anyway", action="store_true", help="compare even if games or opponents differ")
    comparisons = compare(**vars(parser.parse_intermixed_args(arguments)))
    notes = dict.fromkeys(note for comparison in comparisons for note in comparison.notes)
    say("\n".join([*map(str, comparisons), *(f"Note: {note}" for note in notes)]))
