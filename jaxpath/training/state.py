"""Everything that training changes, as one pytree, and how it passes from phase to phase."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Int, Key

from jaxpath.methods.protocol import Phase
from jaxpath.models.base import Variables


class TrainState(flax.struct.PyTreeNode):
    """`variables` and `opt_states` are by network, teachers included. `step` spans the phases."""

    step: Int[Array | np.ndarray, ""]
    variables: dict[str, Variables]
    opt_states: dict[str, Any]
    tables: dict[str, Any]

    @classmethod
    def empty(cls) -> "TrainState":
        return cls(np.zeros((), np.int32), {}, {}, {})


@dataclasses.dataclass(frozen=True)
class Midway:
    """An epoch under way.

    Attributes:
        streams: Its order of tiles, which may have come from networks that have since changed.
        sums: For each metric so far, its total and its count.
    """

    streams: Mapping[str, Int[np.ndarray, "_"]]
    seconds: float
    steps_done: int = 0
    sums: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)


def enter_phase(
    state: TrainState, phase: Phase, previous: Phase | None, key: Key[Array, ""]
) -> TrainState:
    """Keep the networks that carry on from `previous`, start the new ones, and drop the rest."""
    variables: dict[str, Variables] = {}
    opt_states = {}
    for position, (name, network) in enumerate(phase.networks.items()):
        carries_on = previous is not None and previous.networks.get(name) is network
        if carries_on:
            variables[name] = state.variables[name]
        else:
            earlier = state.variables | variables
            variables[name] = network.init(jax.random.fold_in(key, position), earlier)
        if network.optimizer and carries_on:
            opt_states[name] = state.opt_states[name]
        elif network.optimizer:
            opt_states[name] = jax.jit(network.optimizer.init)(variables[name]["params"])
    return jax.device_get(state.replace(variables=variables, opt_states=opt_states))
