import sys

import pytest

from benchmarks.crashes import torment


@pytest.mark.skipif(sys.platform != "linux", reason="limits the files of another process")
def test_through_kills_and_a_full_disk_each_step_arrives_once_or_is_counted(tmp_path):
    tally = torment(tmp_path, kills=8, seed=1)
    assert set(tally.kills) == {"writer", "shipper", "server"}
    assert 0 < tally.missing < tally.finished
    # A writer can be killed after it has counted a step, and before it has named it.
    assert 0 <= tally.counted_lost - tally.missing <= tally.kills["writer"]
    assert (tally.repeated, tally.still_running) == (0, 0)
