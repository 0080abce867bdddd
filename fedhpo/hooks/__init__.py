"""The interface of a federated algorithm. It loads without torch, as every config needs it."""

from fedhpo.hooks.algorithm import Algorithm, CourseInfo, Local, Traffic
from fedhpo.hooks.round import Round

__all__ = ["Algorithm", "CourseInfo", "Local", "Round", "Traffic"]
