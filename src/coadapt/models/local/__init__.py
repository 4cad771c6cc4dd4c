"""A model on this machine: its weights, its adapters and the engine that samples from it.

OpenMP reads its settings once, as torch loads, so import this package before torch. Setting them is the
only thing that an import in coadapt does.
"""

from coadapt.models.local.process import shorten_spinning

shorten_spinning()
