#!/usr/bin/env python3
"""Teaches an imported ImageNet classifier, such as ResNet-18, to tell scikit-learn's digits apart.

Only its last layer is trained, and its first ten classes stand for the digits. The layers before that stay constants,
so they run as fast as in inference. This needs the packages scikit-learn and tqdm.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from tqdm import tqdm

import sprat
from sprat import Tensor, nn

HELD_OUT = 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the path or URL of an ONNX file that takes [batch, 3, height, width]")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save", metavar="FILE", help="write the trained weights as safetensors")
    options = parser.parse_args()

    (port,) = sprat.compile(options.model, device="ref").inputs.values()
    batch, _, *size = (
        given if isinstance(given, int) else usual for given, usual in zip(port.shape or (), (16, 3, 64, 64))
    )
    model = nn.Onnx(options.model)
    head = dict(list(model.weights.items())[-2:])  # they are in the order of their use
    for weight in head.values():
        weight.assign(0)
    optimiser = nn.optim.Adam(head.values(), 1e-2)

    @sprat.jit
    def classify(pixels: Tensor) -> Tensor:
        images = (pixels[:, None] / 8 - 1).interpolate(size, mode="bilinear").expand(-1, 3, -1, -1)
        (scores,) = model({port.name: images}).values()
        return scores.flatten(1)[:, :10]  # type: ignore[no-any-return]

    @sprat.jit
    def step(pixels: Tensor, labels: Tensor) -> Tensor:
        optimiser.zero_grad()
        loss: Tensor = classify(pixels).cross_entropy(labels).backward()
        optimiser.step()
        return loss

    rng, digits = np.random.default_rng(0), load_digits()
    pixels, labels = digits.images.astype(np.uint8), digits.target
    rows = rng.permutation(len(labels))[: len(labels) // batch * batch].reshape(-1, batch)
    unseen, seen = np.split(rows, [HELD_OUT // batch])
    print("training", ", ".join(head))
    for number, taken in enumerate(progress := tqdm(np.tile(seen, (options.epochs, 1)), unit="batch")):
        optimiser.lr = 1e-2 * (1 - number / len(progress))
        progress.set_postfix(loss=step(pixels[taken], labels[taken]).item(), refresh=False)

    right = [classify(pixels[taken]).numpy().argmax(1) == labels[taken] for taken in unseen]
    print(f"accuracy on {unseen.size} unseen digits: {np.mean(right):.1%}")
    if options.save:
        nn.save_safetensors(head, options.save)


if __name__ == "__main__":
    main()
