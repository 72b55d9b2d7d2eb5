"""The program of a rank that rank 0 has started on its own machine: RANK RANKS STORE."""

import os
import sys

from nnfit.engines.ddp import engine, team  # noqa: F401 (loaded before it reports ready)
from nnfit.engines.ddp.launcher import Place

if __name__ == "__main__":
    rank, ranks, store = sys.argv[1:]
    try:
        os.write(sys.stdout.fileno(), b"ready\n")
    except BrokenPipeError:  # rank 0 was killed
        sys.exit(1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on
    team.join(Place(int(rank), int(ranks)), store)
    sys.exit(team.follow())
