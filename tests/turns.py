"""A team of any size in one process."""

from functools import partial

from emsl_dist.scaling.simulation import seated
from emsl_dist.scaling.turns import Network


def run_in_turns(store, n_members, program):
    """Return each member's result of `program(team, links)`."""
    teams, switch = seated(store, n_members, 1, Network())
    switch.play([team.load for team in teams])
    return switch.play([partial(program, *m) for m in zip(teams, switch.members, strict=True)])[0]
