"""The pure operations on tensors, by topic. Other files know them all as `ops.Name`."""

# ruff: noqa: F403
from mountain_goat.ir.tensor_ops.arithmetic import *
from mountain_goat.ir.tensor_ops.base import *
from mountain_goat.ir.tensor_ops.moves import *
from mountain_goat.ir.tensor_ops.sources import *
from mountain_goat.ir.tensor_ops.views import *
