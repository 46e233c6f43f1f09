#!/usr/bin/env python3
"""Replay recorded drives through a model with Ray Data, on the cluster at $RAY_ADDRESS or else on this machine.

usage: replay_with_ray.py MODEL DRIVES_DIR OUT_DIR

A drive is an .npz file that has, for each input of the model, an array whose first axis counts frames. Each drive gives
a file of the same name in OUT_DIR, with the outputs. Every machine must have sprat installed, and see DRIVES_DIR.
"""

import io
import os
import site
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import sprat


class Replayer:
    """Ray keeps one in each worker. The model arrives as a pickle, compiled already."""

    def __init__(self, model: sprat.Model) -> None:
        self.model = model

    def __call__(self, drive: dict[str, Any]) -> dict[str, Any]:
        recording = dict(np.load(io.BytesIO(drive["bytes"])))
        self.model.reset()  # state belongs to one drive
        steps = [self.model(dict(zip(recording, frame))) for frame in zip(*recording.values())]
        outputs: dict[str, Any] = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
        np.savez(result := io.BytesIO(), **outputs)
        return {"name": Path(drive["path"]).name, "bytes": result.getvalue()}


def keep_ray_on_this_machine(home: Path) -> None:
    """By default a local cluster listens on the network. It also asks the clouds' metadata addresses where it is
    running, even when it reports no usage, unless it finds a cluster's description in the home folder."""
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # workers must still find the packages in the real home
    os.environ["HOME"] = str(home)
    os.environ["RAY_ADDRESS"] = "local"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this means the loopback interface


def replay(model: sprat.Model, drives: str, out: str) -> None:
    import ray  # only now, since importing it reads the environment

    ray.init(include_dashboard=False)
    workers = ray.data.ActorPoolStrategy(min_size=1, max_size=int(ray.cluster_resources()["CPU"]))
    dataset = ray.data.read_binary_files(drives, include_paths=True).materialize()
    Path(out).mkdir(parents=True, exist_ok=True)
    for row in dataset.map(Replayer, fn_constructor_args=[model], compute=workers).iter_rows():
        Path(out, row["name"]).write_bytes(row["bytes"])
    ray.shutdown()


def main(model_path: str, drives: str, out: str) -> None:
    model = sprat.load(model_path, threads=1)  # Ray gives each worker one core
    with tempfile.TemporaryDirectory() as home:
        if os.environ.get("RAY_ADDRESS", "") in ("", "local"):
            keep_ray_on_this_machine(Path(home))
        replay(model, drives, out)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
