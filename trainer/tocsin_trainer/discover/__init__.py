"""Structure in history that nobody labelled: operating conditions, and types of fault.

Each is found on one table and can then be assigned to another, so that rows kept for testing
have no say in it.
"""

from tocsin_trainer.discover.conditions import Conditions, find_conditions
from tocsin_trainer.discover.events import NO_CONDITION
from tocsin_trainer.discover.fault_types import FaultTypes, find_types

__all__ = ["NO_CONDITION", "Conditions", "FaultTypes", "find_conditions", "find_types"]
