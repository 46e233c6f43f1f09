#!/usr/bin/env python3
"""Trains a small convolutional network on scikit-learn's digits, and writes three files to a folder:

    digits.safetensors   the weights
    step.sprat           the training step, which goes on from where this stopped
    mirrored.bin         new work for it: the digits as seen in a mirror, each 64 pixels and a label

main.c learns those with the small runtime. This needs the packages scikit-learn and tqdm.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import sprat
from sprat import Tensor, nn

BATCH, RATE, HELD_OUT = 32, 3e-3, 450


class Network(nn.Module):
    def __init__(self) -> None:
        self.conv1, self.norm1 = nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.conv2, self.norm2 = nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32)
        self.dropout, self.head = nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.norm1(self.conv1(pixels[:, None] / 16)).relu()
        x = self.norm2(self.conv2(x)).relu().max_pool2d(2)
        return self.head(self.dropout(x.flatten(1)))  # type: ignore[no-any-return]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    rng, digits = np.random.default_rng(0), load_digits()
    pixels, labels = digits.images.astype(np.uint8), digits.target.astype(np.uint8)
    unseen, seen = np.split(rng.permutation(len(labels)), [HELD_OUT])
    Tensor.manual_seed(0)
    network = Network().train()
    optimiser = nn.optim.AdamW(network.parameters(), RATE)

    @sprat.jit(names=network.state_dict())
    def step(pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        optimiser.zero_grad()
        scores = network(pixels)
        loss = scores.cross_entropy(labels).backward()
        optimiser.step()
        return {"loss": loss, "accuracy": (scores.argmax(1) == labels).float().mean()}

    for epoch in (progress := trange(options.epochs, unit="epoch")):
        optimiser.lr = RATE * (1 - epoch / options.epochs)
        batches = rng.permutation(seen)[: len(seen) // BATCH * BATCH].reshape(-1, BATCH)
        losses = [step(pixels[batch], labels[batch])["loss"].item() for batch in batches]
        progress.set_postfix(loss=np.mean(losses))

    guesses = sprat.jit(network.eval())(pixels[unseen]).numpy().argmax(1)
    print(f"accuracy on {HELD_OUT} unseen digits: {np.mean(guesses == labels[unseen]):.1%}")

    options.folder.mkdir(parents=True, exist_ok=True)
    nn.save_safetensors(network.train().state_dict(), options.folder / "digits.safetensors")
    optimiser.lr = RATE
    step.compile(pixels[:BATCH], labels[:BATCH]).save(options.folder / "step.sprat")
    np.column_stack([pixels[seen, :, ::-1].reshape(-1, 64), labels[seen]]).tofile(options.folder / "mirrored.bin")


if __name__ == "__main__":
    main()
