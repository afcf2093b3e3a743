"""The inside of a rerun's process."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import Any

import msgspec

from backtrail.capture import tripwire
from backtrail.capture.unfit import Unfit
from backtrail.record.process import Process
from backtrail.record.randomness import follow_states
from backtrail.redact import redactor
from backtrail.replay.copies import Copies
from backtrail.replay.directors.replay import ReplayDirector, Session
from backtrail.replay.halting import Stopped
from backtrail.replay.isolation import Isolation
from backtrail.replay.isolation.children import Children
from backtrail.replay.isolation.effects import EffectWatcher
from backtrail.replay.isolation.hosts import AllowedHosts
from backtrail.replay.isolation.proxies import restore_proxies
from backtrail.replay.plan import CLAIMS_FOLDER, VALUES_VARIABLE, Orders
from backtrail.replay.swapping import swapped

_PATIENCE_S = 3.0
_PATIENCE_CALLS = 50
"""A program that was told to stop and goes on, or whose other threads hang, is ended after either."""

orders: Orders | None = None
director: ReplayDirector | None = None
_for_life = ExitStack()


def follow_plan(process: Process, plan_path: str) -> None:
    """Make this whole process part of a rerun. If this raises, the program is not started."""
    global orders, director
    restore_proxies()
    with open(plan_path, "rb") as file:
        orders = msgspec.json.decode(file.read(), type=Orders)
    folder, stops = os.path.dirname(plan_path), count(1)
    session = Session(
        plan=orders.plan,
        tape=orders.tape,
        given_values=msgspec.json.decode(os.environ.get(VALUES_VARIABLE, "{}")),
        claims_folder=os.path.join(folder, CLAIMS_FOLDER),
        sealed=orders.sealed,
        on_stop=lambda: _insist(next(stops)),
    )
    director = _for_life.enter_context(directing(process, session, [folder]))
    atexit.register(director.finish)
    _hush_stops()


@contextmanager
def directing(
    process: Process, session: Session, own_folders: Sequence[str] = ()
) -> Iterator[ReplayDirector]:
    """Serve the calls of every run that `process` joins, and keep the program off the network."""
    plan, tape, own_folders = session.plan, session.tape, [process.settings.home, *own_folders]
    if plan.fork:
        from backtrail.replay.directors.fork import ForkDirector

        replay: ReplayDirector = ForkDirector(session, plan.fork)
        own_folders += [os.path.dirname(plan.ledger.path)] if plan.ledger else []
    else:
        replay = ReplayDirector(session)
    process.on_run.append(replay.attach)
    if plan.trial:
        from backtrail.replay.directors.chaos import join_trial

        join_trial(process, plan.trial, replay)
    follow_states(tape.events)

    children = Children(
        hosts=AllowedHosts(plan.allowed_hosts),
        is_live=replay.may_connect,
        has_named_live_tools=lambda: bool(plan.live_tools or process.settings.live_tools),
        has_marked_live_tools=tape.has_live_tools,
        may_make_live_calls=tape.has_workers,
        sealed=session.sealed,
    )
    copies = tape.received and Copies(tape.received, replay.has_same_key, replay.bindings.is_fresh)
    effects = EffectWatcher(own_folders, replay.note_effect, children.is_held)
    with (
        Isolation(plan.allowed_hosts, replay.may_connect, effects).in_force(),
        children.guarded(),
        replay.fresh_uuids.watching(),
        tripwire.watching(process, tape.hooked),
        swapped(redactor, "also_find", copies and copies.find),
    ):
        yield replay


def _insist(times_stopped: int) -> None:
    if times_stopped == 1:
        timer = threading.Timer(_PATIENCE_S, _end_process)
        timer.daemon = True
        # No thread can start once the interpreter is exiting, and then none is needed.
        with suppress(RuntimeError):
            timer.start()
    elif times_stopped > _PATIENCE_CALLS:
        _end_process()


def _end_process() -> None:
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(1)


def _hush_stops() -> None:
    """The verdict says why the program was stopped, better than a traceback would."""
    main_hook, thread_hook = sys.excepthook, threading.excepthook

    def in_main(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if not is_stop(error):
            main_hook(kind, error, traceback)

    sys.excepthook = in_main
    threading.excepthook = lambda args: None if is_stop(args.exc_value) else thread_hook(args)


def is_stop(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup((Stopped, Unfit)) is not None
    return isinstance(error, Stopped | Unfit)
