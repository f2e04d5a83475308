"""Writes trips.csv: made-up messages from travellers, each with the city where its trip ends."""

import csv
from pathlib import Path
from random import Random

CITIES = (
    "Athens Berlin Boston Cairo Chicago Delhi Denver Dublin Geneva Lagos Lima Lisbon London Madrid Milan Munich "
    "Nairobi Oslo Paris Prague Rome Seattle Seoul Sydney Tokyo Toronto Vienna Warsaw"
)
MESSAGES = (
    "I need a flight from {start} to {end} on {day}.",
    "Get me to {end} from {start} by {day}.",
    "We leave {start} for {end} on {day}.",
    "On {day} I land in {end}, coming from {start}.",
    "I am stuck in {start} and must reach {end} by {day}.",
    "One ticket to {end}, please. I am in {start} until {day}.",
)
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

rng = Random(0)
with Path(__file__).with_name("trips.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["prompt", "city"])
    for _ in range(400):
        start, end = rng.sample(CITIES.split(), 2)
        message = rng.choice(MESSAGES).format(start=start, end=end, day=rng.choice(DAYS))
        writer.writerow([f"{message} Name only the destination.", end])
