"""Streams files into states: formats -> cleaning -> sharding -> shuffle and batches -> device -> encoding."""

from qdp_plugins.data.loader import StateLoader

__all__ = ["StateLoader"]
