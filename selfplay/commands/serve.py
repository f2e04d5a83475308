"""`selfplay serve RUN` offers trained policies to any client of OpenAI's chat completions."""

import os
import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import Field

from selfplay.cluster.process import tuned
from selfplay.commands.compose.composition import resolved_values
from selfplay.commands.compose.handed_over import HandedOver
from selfplay.core.options import Options
from selfplay.serving.server import LOOPBACK, ChatServer, is_loopback
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.terminal import say

KEY_VARIABLE = "SELFPLAY_API_KEY"
_KEYS = ("host", "port", "model", "sampling")


class Address(Options):
    host: str = LOOPBACK
    port: int = Field(default=8000, ge=0, le=65535)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Nothing is being saved, so Ctrl-C and SIGTERM end the block at once, even within a batch."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def serve(handed: HandedOver, address: Address, key: str) -> None:
    from selfplay.players.service import PolicyService

    service = PolicyService(list(handed.sources))
    with ChatServer(address.host, address.port, key) as server, tuned(None):  # a busy port is found before the load
        url = server.mount(service)
        players = {name: loaded.player for name, loaded in handed.players(greedy=False).items()}
        needs = f", for clients with the key in {KEY_VARIABLE}" if key else ""
        say(f"Serving {', '.join(players)} at {url}{needs}. Ctrl-C ends it.")
        while True:
            service.answer_next(players)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "selfplay serve",
        description="Offer a run's or an export's policies as an OpenAI-compatible server.",
        epilog=f"If {KEY_VARIABLE} is set, clients must give it as their key. Any host but loopback needs it.",
    )
    parser.add_argument("source", metavar="RUN", help="DIR (its best on validation), DIR@start, DIR@3, or an export")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as in port=8000 sampling.max_tokens=200")
    parser.add_argument("--policy", help="only this one of the run's policies")
    chosen = parser.parse_intermixed_args(arguments)
    settings = resolved_values(chosen.overrides)
    if odd := next((name for name in settings if name not in _KEYS), None):
        raise SelfplayError(unknown("key", odd, _KEYS))
    address = Address.read({name: settings.pop(name) for name in Address.model_fields if name in settings})
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()) and not is_loopback(address.host):
        raise SelfplayError(f"other machines could reach host={address.host}, so put a key for them in {KEY_VARIABLE}")
    with _until_stopped():
        serve(HandedOver(chosen.source, chosen.policy, settings, every_policy=True), address, key)
