import os
import sys
from functools import partial

import pytest

from nnfit.engines.workers import Work, spread_over
from nnfit.errors import UserError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")


def test_a_worker_takes_many_pieces_and_its_death_ends_only_one(tmp_path):
    def run(number, _report):
        if number == 2:
            os._exit(9)
        (tmp_path / str(number)).write_text(str(os.getpid()))

    deaths, shares = [], []
    pieces = [
        Work(partial(run, n), 1, lambda code, n=n: deaths.append((n, code))) for n in range(8)
    ]
    spread_over(2, pieces, shares.append)
    assert deaths == [(2, 9)]
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == [0, 1, 3, 4, 5, 6, 7]
    assert len({path.read_text() for path in tmp_path.iterdir()}) <= 3
    assert shares[-1] == 1


def test_a_mistake_of_the_users_in_one_piece_stops_them_all():
    def refuse(_report):
        raise UserError("no room")

    with pytest.raises(UserError, match="no room"):
        spread_over(2, [Work(refuse, 1)] * 3, lambda _share: None)
