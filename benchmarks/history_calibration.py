"""Runs the detector of `history` and asv's on the same seeded series.

    python -m benchmarks.history_calibration [--trials N] [--rescans N] [--seed N] [--series DIR]

DIR holds JSON files that map names to `{"value": [...], "changes": [INDEX, ...]}`. With
`"annotators": {WHO: [INDEX, ...]}` in place of `changes`, a mark counts if most of them made it.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from asv.step_detect import detect_steps

from tests.results.history.simulation import NOISES, detect, series

NIGHTS, NEAR = 200, 5
DETECTORS = (detect, lambda values: [s[0] for s in detect_steps([*map(float, values)])[1:]])


def near(found, mark):
    return any(abs(place - mark) <= NEAR for place in found)


def row(title, made, holds):
    shares = [np.mean([holds(detector, one) for one in made]) for detector in DETECTORS]
    print(f"| {title} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)


def simulated(options):
    chance = np.random.default_rng(options.seed)
    print("| | tracefleet | asv |\n|---|--:|--:|")
    for nights in (NIGHTS, 20):
        for noise in NOISES:
            made = [series(chance, noise, nights) for _ in range(options.trials)]
            row(f"false alarms, {nights} nights, {noise}", made, lambda d, s: bool(d(s)))
    cells = [(noise, 0.02, 100) for noise in NOISES]
    cells += [("plain", 0.02, 10), ("plain", 0.05, 5), ("outliers", 0.05, 5), ("plain", 0.05, 3)]
    for noise, step, left in cells:
        at = NIGHTS - left
        made = [series(chance, noise, NIGHTS, step, at) for _ in range(options.trials)]
        title = f"found: {step:.0%} step {left} nights from the end, {noise}"
        row(title, made, lambda d, s, at=at: near(d(s), at))
    for noise in NOISES if options.rescans else ():
        made = [series(chance, noise, 100) for _ in range(options.rescans)]
        title = f"any false alarm in a scan after each of 100 nights, {noise}"
        row(title, made, lambda d, s: any(d(s[:end]) for end in range(6, 101)))


def agreed(marked):
    if "changes" in marked:
        return marked["changes"]
    people, marks = marked["annotators"].values(), []
    for mark in sorted(mark for person in people for mark in person):
        if 2 * sum(near(person, mark) for person in people) > len(people) and not near(marks, mark):
            marks.append(mark)
    return marks


def recorded(folder):
    print("\n| file | marks | tracefleet: found / reported | asv |\n|---|--:|--:|--:|")
    for path in sorted(folder.glob("*.json")):
        every = [(s["value"], agreed(s)) for s in json.loads(path.read_text()).values()]
        cells = []
        for detector in DETECTORS:
            found = [(detector(values), marks) for values, marks in every]
            hits = sum(near(places, mark) for places, marks in found for mark in marks)
            cells.append(f"{hits} / {sum(len(places) for places, _ in found)}")
        print(f"| {path.name} | {sum(len(marks) for _, marks in every)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--rescans", type=int, default=100, help="series that are scanned nightly")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--series", type=Path, metavar="DIR")
    options = parser.parse_args()
    if options.trials:
        simulated(options)
    if options.series:
        recorded(options.series)
