"""Batch runs, data-parallel gradients and graphs across tasks, on a Ray cluster."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("anabranch.ray needs Ray: pip install 'anabranch[ray]'", name="ray")

from anabranch.ray._cluster import Cluster
from anabranch.ray._gradients import value_and_grad
from anabranch.ray._predict import predict

__all__ = ["Cluster", "predict", "value_and_grad"]
