"""The tensor lists to measure: the same names and sizes as in bench/workloads.c."""

import re

STANDARD = ["gpt2", "resnet50", "mlp", "2000x512"]


def linear(inputs: int, outputs: int) -> list[int]:
    return [inputs * outputs, outputs]


def normed_conv(inputs: int, outputs: int, side: int) -> list[int]:
    return [inputs * outputs * side * side, outputs, outputs]


def gpt2() -> list[int]:
    vocabulary, positions, width, layers = 50257, 1024, 768, 12
    norm = [width, width]
    attention = norm + linear(width, 3 * width) + linear(width, width)
    feed_forward = norm + linear(width, 4 * width) + linear(4 * width, width)
    embeddings = [vocabulary * width, positions * width]
    return embeddings + layers * (attention + feed_forward) + norm


def resnet50() -> list[int]:
    channels = 64
    sizes = normed_conv(3, channels, 7)
    for narrow, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        wide = 4 * narrow
        for _ in range(blocks):
            sizes += normed_conv(channels, narrow, 1)
            sizes += normed_conv(narrow, narrow, 3)
            sizes += normed_conv(narrow, wide, 1)
            if channels != wide:
                sizes += normed_conv(channels, wide, 1)
            channels = wide
    return sizes + linear(channels, 1000)


def llama_1b() -> list[int]:
    vocabulary, width, key_width, hidden, layers = 128256, 2048, 512, 8192, 16
    attention = [width * outputs for outputs in (width, key_width, key_width, width)]
    layer = [*attention, *3 * [width * hidden], width, width]
    return [vocabulary * width, *layers * layer, width]


def mlp() -> list[int]:
    return linear(784, 256) + linear(256, 128) + linear(128, 10)


def tensor_sizes(name: str) -> list[int]:
    models = {"gpt2": gpt2, "llama-1b": llama_1b, "resnet50": resnet50, "mlp": mlp}
    if name in models:
        return models[name]()
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", name):
        return int(match[1]) * [int(match[2])]
    raise ValueError(f"no workload '{name}': there are {', '.join(models)} and TENSORSxELEMENTS")
