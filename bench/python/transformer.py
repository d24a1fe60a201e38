"""Trains a small Llama on the bytes of the fortune files."""

import torch
from torch import Tensor

from llama import SIZES, Llama
from training import parse_options, read_text, split, train

LENGTH = 32


def main() -> None:
    options = parse_options(__doc__, steps=3000, batch=16, lr=1e-3)
    tokens = torch.frombuffer(bytearray(read_text(options.data)), dtype=torch.uint8)
    model = Llama(SIZES["tiny"]).to(torch.bfloat16 if options.master else torch.float32)

    def loss_of(batch: Tensor) -> Tensor:
        """In f32 whatever the weights are, so that formats differ only in what they store."""
        weights = {name: param.float() for name, param in model.named_parameters()}
        return torch.func.functional_call(model, weights, batch)

    train(options, model.parameters(), loss_of, split(tokens, LENGTH))


if __name__ == "__main__":
    main()
