"""A stateful Proxmox VE API for the demo, tests and benchmarks."""

from .faults import Fault
from .simulator import Simulator

__all__ = ["Fault", "Simulator"]
