"""Run by each of two ranks: trains, and notes how many of the layers' weights it held in any pass since the probes."""

import json
import os
import sys
from pathlib import Path

import selfplay
from selfplay.lm import loading

held = {"most_gathered": 0}
choose_path = loading.choose_path


def watching(model, *arguments):
    layers = model.network.model.layers
    held["shard"] = sum(weight.ds_tensor.numel() for weight in layers.parameters())

    def note(*_):
        held["most_gathered"] = max(held["most_gathered"], sum(weight.numel() for weight in layers.parameters()))

    for layer in layers:
        layer.mlp.register_forward_pre_hook(note)
    choose_path(model, *arguments)


if __name__ == "__main__":
    loading.choose_path = watching
    selfplay.train(*sys.argv[2:])
    (Path(sys.argv[1]) / f"{os.environ['RANK']}.json").write_text(json.dumps(held))
