"""Trains a small network to tell three spirals apart, with NumPy and liboptim alone."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import liboptim

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
CLASSES, HIDDEN, BATCH = 3, 64, 128


def spirals(generator: np.random.Generator, count: int) -> tuple[Floats, Labels]:
    labels, radius = generator.integers(CLASSES, size=count), generator.uniform(0.1, 1, count)
    angle = 2 * np.pi * (labels / CLASSES + radius) + generator.normal(0, 0.2, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def new_weights(generator: np.random.Generator) -> dict[str, Floats]:
    return {
        "hidden.weight": generator.standard_normal((2, HIDDEN), np.float32),
        "hidden.bias": np.zeros(HIDDEN, np.float32),
        "output.weight": generator.normal(0, 1 / HIDDEN, (HIDDEN, CLASSES)).astype(np.float32),
        "output.bias": np.zeros(CLASSES, np.float32),
    }


def forward(weights: dict[str, Floats], points: Floats) -> tuple[Floats, Floats]:
    """The hidden layer's outputs, and the probability of each class."""
    hidden = np.maximum(points @ weights["hidden.weight"] + weights["hidden.bias"], 0)
    logits = hidden @ weights["output.weight"] + weights["output.bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def gradients(weights: dict[str, Floats], points: Floats, labels: Labels) -> dict[str, Floats]:
    """Of the mean cross-entropy."""
    hidden, probabilities = forward(weights, points)
    of_logits = (probabilities - np.eye(CLASSES, dtype=np.float32)[labels]) / len(labels)
    of_hidden = (of_logits @ weights["output.weight"].T) * (hidden > 0)
    return {
        "hidden.weight": points.T @ of_hidden,
        "hidden.bias": of_hidden.sum(axis=0),
        "output.weight": hidden.T @ of_logits,
        "output.bias": of_logits.sum(axis=0),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="in all, with those resumed")
    parser.add_argument("--resume", type=Path, help="a checkpoint to start from")
    parser.add_argument("--save", type=Path, help="where to write a checkpoint at the end")
    options = parser.parse_args()

    weights = new_weights(np.random.default_rng(0))
    optimizer = liboptim.AdamW(weights, lr=0.02, amsgrad=True, max_grad_norm=1.0)
    if options.resume:
        optimizer.load(options.resume)
    for step in range(optimizer.step_count("output.bias"), options.steps):
        optimizer.lr_multiplier = min(1, (step + 1) / 50)
        optimizer.step(gradients(weights, *spirals(np.random.default_rng([1, step]), BATCH)))
    if options.save:
        optimizer.save(options.save)

    points, labels = spirals(np.random.default_rng(2), 5000)
    print(f"accuracy {np.mean(forward(weights, points)[1].argmax(axis=1) == labels):.3f}")


if __name__ == "__main__":
    main()
