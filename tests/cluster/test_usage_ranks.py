from helpers import SMOKE, TRAIN
from stand_ins import serving
from test_engines import TWO_RANKS, finish
from test_usage import Server

from selfplay.runs.folder import RunFolder


def test_the_usage_of_two_ranks_adds_up_to_the_servers_books(tmp_path):
    with serving(server := Server()) as url:
        name = f"openai:a@{url}/v1"
        finish(*TWO_RANKS, TRAIN, *SMOKE, "env=kuhn", "model=lookup", f"players.second={name}", f"run_dir={tmp_path}")
    assert len(list(tmp_path.glob("usage/*"))) == 2
    assert RunFolder(tmp_path).usage == {name: {**server.books, "retries": 0, "calls_without_usage": 0}}
