"""../checkpoints/torch.safetensors: PyTorch's state as Python's safetensors writes it.

For each floating dtype it has a 2x3 tensor of that name, which started as ones and took two steps
of Adam with AMSGrad, lr 0.1 and the gradient 1, 2, ... 6. PyTorch keeps `step` as a float scalar.
"""

import torch
from recording import FOLDER
from safetensors.torch import save


def main() -> None:
    entries = {"unrelated": torch.ones(3, dtype=torch.bool)}
    for name in ("float32", "float64", "float16", "bfloat16"):
        weights = torch.ones(2, 3, dtype=getattr(torch, name))
        weights.grad = torch.arange(1, 7, dtype=weights.dtype).reshape(2, 3)
        optimizer = torch.optim.Adam([weights], lr=0.1, amsgrad=True)
        optimizer.step()
        optimizer.step()
        entries[name] = weights
        entries |= {f"{name}.{key}": value for key, value in optimizer.state[weights].items()}
    path = FOLDER.parent / "checkpoints" / "torch.safetensors"
    path.write_bytes(save(entries, {"format": "pt"}))


if __name__ == "__main__":
    main()
