"""Fine-tunes the last two blocks of distilgpt2, whose gradients have real outliers, on fortunes."""

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from training import parse_options, read_text, split, train

MODEL, BLOCKS = "distilbert/distilgpt2", 2
LENGTH, TEXT_BYTES = 32, 200_000


def main() -> None:
    options = parse_options(__doc__, steps=150, batch=4, lr=2e-4)
    text = read_text(options.data)[:TEXT_BYTES].decode(errors="replace")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16).requires_grad_(False)
    trained = model.h[-BLOCKS:].float().requires_grad_(True)
    model.ln_f.float()
    # Choosing among the text's own tokens alone halves the time.
    vocabulary = tokens.unique()
    head = model.wte.weight[vocabulary]

    def loss_of(batch: Tensor) -> Tensor:
        targets = torch.searchsorted(vocabulary, batch[:, 1:].flatten())
        with torch.autocast("cpu", torch.bfloat16):
            hidden = model(batch[:, :-1], use_cache=False).last_hidden_state
            return torch.nn.functional.cross_entropy(hidden.flatten(0, 1) @ head.T, targets)

    train(options, trained.parameters(), loss_of, split(tokens, LENGTH))


if __name__ == "__main__":
    main()
