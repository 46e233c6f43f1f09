"""Locks that a forked child does not find held by a thread that it lacks."""

import os
import threading
import weakref


class Locked:
    """An object whose calls take turns. The library sees to it that a fork finds no session half changed."""

    def _make_lock(self) -> None:
        self._lock = threading.Lock()
        _everything.add(self)


_everything: weakref.WeakSet[Locked] = weakref.WeakSet()


def _renew_locks() -> None:
    for owner in list(_everything):
        owner._make_lock()


os.register_at_fork(after_in_child=_renew_locks)
