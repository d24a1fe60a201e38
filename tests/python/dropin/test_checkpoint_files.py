"""Python's safetensors opens the committed checkpoints, which are as docs/checkpoints.md says."""

import struct
import zlib
from pathlib import Path

import pytest
import torch
from safetensors import deserialize, safe_open
from safetensors.torch import load_file

FOLDER = Path(__file__).parents[2] / "data" / "checkpoints"
GRADIENT = torch.tensor([(-1) ** i * (i % 13 + 1) / 8 for i in range(32)]).reshape(16, 2)
# Those that hold one step with GRADIENT.
OTHERS = {FOLDER / "v2_zero_ema.safetensors", FOLDER / "v3_lazy_ema.safetensors"}
OTHERS |= set(FOLDER.glob("v*_small_moments.safetensors"))
SAMPLES = sorted(set(FOLDER.glob("v[123]_*.safetensors")) - OTHERS)
each_sample = pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)


def second_moment(entries):
    stored = entries["w.exp_avg_sq"]
    if stored.dtype != torch.uint8:
        return stored.float()
    bases = entries["w.exp_avg_sq_bases"].int().repeat_interleave(16).reshape(stored.shape)
    factor = entries["w.factors"][1].item() if "w.factors" in entries else 1
    return ((stored.int() << 20) + (bases << 23)).view(torch.float32) / factor


def test_the_samples_are_found():
    assert len(SAMPLES) == 17


@each_sample
def test_state_has_pytorchs_names_and_the_tensors_shape(path):
    entries = load_file(path)
    assert entries["w.step"].shape == () and entries["w.step"].item() == 1
    assert ("w.max_exp_avg_sq" in entries) == ("amsgrad" in path.stem)
    assert ("w.exp_avg" in entries) == ("no_moment1" not in path.stem)
    weights = 1 - 0.1 * GRADIENT.sign()
    torch.testing.assert_close(entries["w"].float(), weights, rtol=2**-7, atol=0)
    torch.testing.assert_close(second_moment(entries), 0.001 * GRADIENT**2, rtol=2**-3, atol=0)


@each_sample
def test_metadata_has_the_version_the_settings_and_zlibs_checksums(path):
    with safe_open(path, framework="pt") as file:
        metadata = dict(file.metadata())
    group = dict(field.split("=") for field in metadata["liboptim.group.0"].split())
    assert (metadata["liboptim.version"], metadata["epoch"]) == (path.stem[1], "1")
    assert float.fromhex(group["lr"]) == 0.1

    stated = metadata.pop("liboptim.header_crc32")
    meaning = "".join(f"{key}\0{value}\0" for key, value in sorted(metadata.items())).encode()
    for name, entry in sorted(deserialize(path.read_bytes())):
        assert metadata[f"liboptim.crc32.{name}"] == f"{zlib.crc32(entry['data']):08x}"
        meaning += f"{name}\0{entry['dtype']}\0".encode()
        meaning += b"".join(struct.pack("<q", extent) for extent in entry["shape"])
    assert stated == f"{zlib.crc32(meaning):08x}"


def test_the_docs_formula_gives_the_average_of_rows_that_are_behind():
    entries = load_file(FOLDER / "v3_lazy_ema.safetensors")
    stamps, clock = [
        (1 + entries[key].frac()) * 2 ** entries[key].floor()
        for key in ("w.ema_stamps", "w.ema_clock")
    ]
    weights, stored = entries["w"], entries["w.ema_weights"]
    stored = stored.where(stored.view(torch.int32) != 0, weights)
    average = weights + (stored - weights) * (stamps / clock).float()[:, None]
    torch.testing.assert_close(average[:, 0], torch.tensor([0.7875, 0.9125, 1]))
