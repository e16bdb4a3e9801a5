"""Of the commands on one store, only one holds a unit."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from study.store import claims
from study.store.claims import Claims
from study.store.folder import Store


def test_another_host_s_claim_holds_until_its_lease_ends(runs, monkeypatch):
    store = Store(runs)
    with monkeypatch.context() as patch:
        patch.setattr(claims, "host", lambda: "elsewhere")
        far = Claims(store)
    with far, Claims(store) as near, Claims(store) as third:
        assert far.take("unit")
        far.lock.release()  # locks need not reach across hosts
        assert not near.take("unit")
        assert near.take("another")
        long_ago = time.time() - claims.LEASE_SECONDS - 10
        os.utime(far.commands / far.token, (long_ago, long_ago))
        assert near.take("unit")
        assert not third.take("unit")
        assert third.others() == [near.token]
        near.release("unit")
        assert third.take("unit")


def test_of_many_that_race_for_a_dead_command_s_unit_one_wins(runs):
    store = Store(runs)
    with Claims(store) as dead:
        dead.take("unit")
        dead.held.clear()
    racers = [Claims(store).__enter__() for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda racer: racer.take("unit"), racers)) == 1
    for racer in racers:
        racer.__exit__()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP])
def test_where_no_lock_is_to_be_had_the_lease_decides(runs, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    with Claims(Store(runs)) as first, Claims(Store(runs)) as second:
        assert first.take("unit")
        monkeypatch.setattr(claims.FileLock, "acquire", refuse)
        with Claims(Store(runs)) as third:
            assert third.take("other") and not (second.take("unit") or third.take("unit"))
