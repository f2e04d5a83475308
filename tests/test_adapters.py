"""Adapters that other tools wrote, and ours in other tools."""

import pytest
import torch
from helpers import load, random_adapter
from safetensors.torch import load_file

from selfplay import SelfplayError
from selfplay.lm.adapters import WEIGHTS_FILE, Adapter


class Touch:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.touch, ()


def test_a_bin_file_gives_its_weights_and_runs_nothing(tmp_path):
    adapter, pickled = random_adapter(load()), tmp_path / "adapter_model.bin"
    adapter.save(tmp_path, "tiny")
    torch.save(load_file(tmp_path / WEIGHTS_FILE), pickled)
    (tmp_path / WEIGHTS_FILE).unlink()
    assert Adapter.load(tmp_path).version == adapter.version
    whole = pickled.read_bytes()
    torch.save({"weight": Touch(tmp_path / "ran")}, pickled)
    for content in (pickled.read_bytes(), whole[: len(whole) // 2], b"", b"text"):
        pickled.write_bytes(content)
        with pytest.raises(SelfplayError, match=r"adapter_model.bin is damaged, or holds more than weights"):
            Adapter.load(tmp_path)
    assert not (tmp_path / "ran").exists()
