"""Continual-learning strategies, which add to any learner and to each other."""

from sequoia.methods.strategies.anchors import EWC, L2, MAS
from sequoia.methods.strategies.c_chain import CChain
from sequoia.methods.strategies.cbp import ContinualBackprop
from sequoia.methods.strategies.examples import DER, ERACE
from sequoia.methods.strategies.hat import HAT
from sequoia.methods.strategies.isolation import Isolating
from sequoia.methods.strategies.lwf import LwF
from sequoia.methods.strategies.memory import Consolidating
from sequoia.methods.strategies.packnet import PackNet
from sequoia.methods.strategies.parseval import Parseval
from sequoia.methods.strategies.periodic import Periodic
from sequoia.methods.strategies.plasticity import L2Init, ReDo, Reset, ShrinkPerturb
from sequoia.methods.strategies.prognet import ProgressiveNetwork
from sequoia.methods.strategies.progress_compress import ProgressCompress
from sequoia.methods.strategies.rehearsal import AGEM, Clone
from sequoia.methods.strategies.replay import CLEAR, Replay
from sequoia.methods.strategies.si import SI
from sequoia.methods.strategies.strategy import Strategy, register_strategy
from sequoia.methods.strategies.trac import TRAC
from sequoia.methods.strategies.upgd import UPGD
from sequoia.methods.strategies.weight_clip import WeightClip

__all__ = [
    "AGEM",
    "CLEAR",
    "DER",
    "ERACE",
    "EWC",
    "HAT",
    "L2",
    "MAS",
    "SI",
    "TRAC",
    "UPGD",
    "CChain",
    "Clone",
    "Consolidating",
    "ContinualBackprop",
    "Isolating",
    "L2Init",
    "LwF",
    "PackNet",
    "Parseval",
    "Periodic",
    "ProgressCompress",
    "ProgressiveNetwork",
    "ReDo",
    "Replay",
    "Reset",
    "ShrinkPerturb",
    "Strategy",
    "WeightClip",
    "register_strategy",
]
