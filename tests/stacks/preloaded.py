"""A Python that has imported a stack once, and forks for each program that is run in it.

Frameworks take seconds to import, and the matrix runs each of them dozens of times. Whatever a program
imports on its way is imported here too, and its Pydantic models are built, before the next one is forked.

    python preloaded.py serve SOCKET MODULE...     start the server
    python -S preloaded.py run SOCKET ARGS...      like `python ARGS...`, with the caller's streams
"""

import marshal
import os
import socket
import sys


def run(address, *argv):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"!"], [0, 1, 2])
        server.sendall(marshal.dumps((argv, dict(os.environ), os.getcwd())))
        server.shutdown(socket.SHUT_WR)
        sys.exit(int(server.recv(16)))


def serve(address, *modules):
    import select
    import signal

    _let_programs_set_the_clock()
    for module in modules:
        __import__(module)
    imported = open(f"{address}.modules", "a+", encoding="utf-8")  # noqa: SIM115 - for the server's life
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        # Standard input closes when the tests end, however they end.
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as client:
                _catch_up(imported)
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _attend(client, imported)


def _catch_up(imported):
    import contextlib
    import gc
    import pkgutil

    imported.seek(0)
    for name in imported.read().split():
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            found = pkgutil.resolve_name(name)
            if isinstance(found, type):
                found.model_rebuild()
    imported.truncate(0)
    gc.freeze()


def _let_programs_set_the_clock():
    """`CLOCK_OFFSET_S` moves the date for the program and for Backtrail alike, as a real day would."""
    import time

    read = time.clock_gettime

    def clock_gettime(clock):
        return read(clock) + float(os.environ.get("CLOCK_OFFSET_S", 0)) * (clock == time.CLOCK_REALTIME)

    time.clock_gettime, time.time = clock_gettime, lambda: clock_gettime(time.CLOCK_REALTIME)


def _attend(client, imported):
    streams = socket.recv_fds(client, 1, 3)[1]
    argv, environment, folder = marshal.loads(client.makefile("rb").read())
    if (child := os.fork()) == 0:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        # The old object remembers whether its old file could seek.
        sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8", closefd=False)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        known, built = set(sys.modules), _note_built_models()
        code = _be_python(list(argv))
        print(*(f"{name}:" for name in sys.modules if name not in known), *built, file=imported, flush=True)
        os._exit(code)
    for stream in streams:
        os.close(stream)
    client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _note_built_models():
    """The SDKs put off building a model until it is used."""
    built = []
    if "pydantic.main" in sys.modules:
        base = sys.modules["pydantic.main"].BaseModel
        rebuild = base.model_rebuild.__func__

        def noting(model, **options):
            built.append(f"{model.__module__}:{model.__qualname__}")
            depth = options.pop("_parent_namespace_depth", 2)
            return rebuild(model, _parent_namespace_depth=depth + (depth > 0), **options)

        base.model_rebuild = classmethod(noting)
    return built


def _be_python(argv):
    import atexit
    import runpy
    import threading

    from backtrail import startup

    code = 0
    try:
        startup.start()
        if argv[0] == "-m":
            sys.argv = argv[1:]
            runpy.run_module(argv[1], run_name="__main__")
        else:
            sys.argv = argv
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException as error:
        sys.last_value, code = error, 1
        sys.excepthook(type(error), error, error.__traceback__)
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    return code


if __name__ == "__main__":
    {"run": run, "serve": serve}[sys.argv[1]](*sys.argv[2:])
