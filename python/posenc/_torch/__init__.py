"""Joins posenc to torch. The package imports this as soon as the program has imported torch."""

import torch

import posenc._arrays
from posenc._threads import share_threads_with
from posenc._torch import modules, operators

posenc._arrays.torch = torch
share_threads_with(torch._C.__file__)
modules.make_holders_modules()
operators.register()
