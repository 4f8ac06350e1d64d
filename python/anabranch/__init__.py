"""Runs tensor programs whose branches and loops depend on their data as native code."""

from anabranch._native import Call, Error, Model, Session, Signature, __version__, load

__all__ = ["Call", "Error", "Model", "Session", "Signature", "__version__", "load"]
