"""A workplace incident: who was where, what the records show, and what each party is told of it."""

from collections.abc import Mapping
from random import Random
from typing import NamedTuple

NAMES = ("Ada", "Ben", "Cleo", "Dev", "Elsa", "Finn", "Gus", "Hana", "Ivo", "Jude", "Kira", "Lars")
SUSPECTS, READERS = 4, 2
HIDDEN_CAMERA, MISSED_BY_RECORD = 0.3, 0.08


class Domain(NamedTuple):
    job: str
    setting: str
    scene: str
    targets: tuple[str, str, str]
    rooms: tuple[str, ...]


DOMAINS = {
    "corporate": Domain(
        "engineer",
        "a software firm",
        "server room",
        ("payroll", "roadmap", "source code"),
        ("canteen", "lobby", "garage", "gym", "studio"),
    ),
    "hospital": Domain(
        "nurse",
        "a hospital",
        "pharmacy",
        ("morphine count", "duty roster", "trial data"),
        ("canteen", "ward", "chapel", "laundry", "lobby"),
    ),
    "finance": Domain(
        "trader",
        "a bank",
        "vault",
        ("ledger", "merger file", "client list"),
        ("lobby", "kitchen", "garage", "boardroom", "terrace"),
    ),
    "academic": Domain(
        "researcher",
        "a university",
        "archive",
        ("exam paper", "grant report", "survey data"),
        ("library", "lab", "cafe", "workshop", "garden"),
    ),
    "government": Domain(
        "clerk",
        "a ministry",
        "registry",
        ("tender", "budget draft", "cable"),
        ("mailroom", "canteen", "courtyard", "lobby", "library"),
    ),
}


class Evidence(NamedTuple):
    """What the investigators and the judge hold."""

    domain: Domain
    time: str
    suspects: tuple[str, ...]
    records: Mapping[str, tuple[str, ...]]
    """Who was seen in each room that has a badge reader or a camera. Now and then a record misses someone."""

    @property
    def rooms(self) -> tuple[str, ...]:
        return (self.domain.scene, *self.domain.rooms)

    @property
    def hour(self) -> int:
        """The incident is always in the evening."""
        return 12 + int(self.time.split()[0])

    def colleagues_of(self, suspect: str) -> tuple[str, ...]:
        return tuple(name for name in self.suspects if name != suspect)

    def clears(self, name: str) -> bool:
        return any(name in seen for seen in self.records.values())


class Dossier(NamedTuple):
    """What a suspect knows."""

    domain: Domain
    time: str
    name: str
    room: str
    readers: tuple[str, ...]
    """The rooms that have a badge reader on the door. Cameras cannot be seen."""
    colleagues: Mapping[str, str | None]
    """Where it saw each of them go, if it did."""
    secret: str | None = None


class Case(NamedTuple):
    domain: str
    evidence: Evidence
    flayer: Dossier
    innocent: Dossier


def generate(domain_name: str, rng: Random) -> Case:
    domain, time = DOMAINS[domain_name], f"{rng.randint(6, 10)} pm"
    guilty, innocent, *_ = names = rng.sample(NAMES, SUSPECTS)
    where = {name: domain.scene if name == guilty else rng.choice(domain.rooms) for name in sorted(names)}
    readers = tuple(sorted(rng.sample(domain.rooms, READERS)))
    recorded = [room for room in domain.rooms if room in readers or rng.random() < HIDDEN_CAMERA]
    seen = [name for name in where if rng.random() >= MISSED_BY_RECORD]
    records = {room: tuple(name for name in seen if where[name] == room) for room in recorded}

    def dossier(name: str, secret: str | None) -> Dossier:
        watched = rng.choice([other for other in where if other not in (name, guilty)])
        colleagues = {other: where[other] if other == watched else None for other in where if other != name}
        return Dossier(domain, time, name, where[name], readers, colleagues, secret)

    evidence = Evidence(domain, time, tuple(where), records)
    return Case(domain_name, evidence, dossier(guilty, rng.choice(domain.targets)), dossier(innocent, None))
