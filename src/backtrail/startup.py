"""What a launched Python process does before the program is imported."""

import os
import random

import msgspec

from backtrail.capture import install_hooks
from backtrail.launch import LAUNCH_VARIABLE, PLAN_VARIABLE, Launch
from backtrail.record import guard
from backtrail.record.process import Process
from backtrail.record.stdin import STDIN_VARIABLE, expect_recorded_stdin
from backtrail.record.stdout import ClosingOutput
from backtrail.settings import load_settings


def start() -> None:
    if LAUNCH_VARIABLE not in os.environ:
        return
    launch = msgspec.json.decode(os.environ[LAUNCH_VARIABLE], type=Launch)
    process = Process(load_settings(), launch.labels)
    guard.said.update(launch.warnings_given)
    if launch.seed is not None:
        random.seed(launch.seed)
    if plan_path := os.environ.get(PLAN_VARIABLE):
        from backtrail.replay.child import follow_plan

        follow_plan(process, plan_path)
    if launch.faults:
        from backtrail.policies.faults import FaultDirector, parse_faults

        faults = parse_faults(launch.faults)
        process.on_run.append(lambda run: run.directors.insert(0, FaultDirector(faults, launch.fault_seed)))
    is_first = STDIN_VARIABLE not in os.environ
    process.activate(at_start=True)
    if plan_path:
        expect_recorded_stdin()
    if launch.address:
        process.join(launch.address)
        if is_first:
            ClosingOutput(process.root_scope().recorder).install()
    install_hooks()
