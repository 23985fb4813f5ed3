"""Offers tools to a rig's broker as an upstream server's, with no configuration in between."""

from functools import partial

from fractal_librarian.broker.capability import Capability, Pace
from fractal_librarian.lease.facts import Effect
from fractal_librarian.upstreams import bindings
from fractal_librarian.upstreams.arguments import ArgumentValidator


def offer(rig, server, tools, call):
    def capability(tool):
        name = f"{server}.{tool.name}"
        checker, run = ArgumentValidator(name, tool.input_schema), partial(call, tool)
        prepare = partial(bindings.prepare, name, checker, run=run)
        return Capability(
            name, tool.description, Effect.UNKNOWN, tool.input_schema, prepare, pace=Pace.JOB
        )

    rig.broker.catalogue.provide(server, map(capability, tools))
