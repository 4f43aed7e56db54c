from qdp_plugins.replay.replayer import Replayer
from qdp_plugins.replay.subject import Excuse, Subject, Unrepeatable, Watcher

__all__ = ["Excuse", "Replayer", "Subject", "Unrepeatable", "Watcher"]
