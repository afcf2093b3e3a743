"""What a launched Python process does before the program is imported."""

import os
import random

from backtrail.capture import install_hooks
from backtrail.launch import PLAN_VARIABLE, received
from backtrail.record import guard
from backtrail.record.process import Process
from backtrail.record.stdin import expect_recorded_stdin
from backtrail.record.stdout import ClosingOutput
from backtrail.settings import load_settings


def start() -> None:
    if (launch := received()) is None:
        return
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
    process.activate(at_start=True)
    if plan_path:
        expect_recorded_stdin()
    if launch.address:
        process.join(launch.address)
        if launch.is_first:
            ClosingOutput(process.root_scope().recorder).install()
    install_hooks()
