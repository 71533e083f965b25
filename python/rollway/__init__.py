"""Start or join rollway gateways, make sessions for agents, and pull their rollouts."""

from rollway.aio import AsyncClient, AsyncGateway, AsyncSession, AsyncStream
from rollway.client import Client, Stream
from rollway.errors import (
    AgentLost,
    BadRequest,
    Conflict,
    GatewayError,
    NotFound,
    RollwayError,
    StartFailed,
    Unauthorized,
    Unavailable,
)
from rollway.gateway import Gateway
from rollway.groups import Group
from rollway.process import program
from rollway.session import Session
from rollway.trainers import to_slime, to_trl, to_verl
from rollway.trajectory import Sample, Trajectory, Turn, WeightVersion

__all__ = [
    "AgentLost",
    "AsyncClient",
    "AsyncGateway",
    "AsyncSession",
    "AsyncStream",
    "BadRequest",
    "Client",
    "Conflict",
    "Gateway",
    "GatewayError",
    "Group",
    "NotFound",
    "RollwayError",
    "Sample",
    "Session",
    "StartFailed",
    "Stream",
    "Trajectory",
    "Turn",
    "Unauthorized",
    "Unavailable",
    "WeightVersion",
    "program",
    "to_slime",
    "to_trl",
    "to_verl",
]
