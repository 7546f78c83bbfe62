"""Compiled code that takes a batch of runs to their stopping times. It knows no agent by name."""

from imedrl_jax.drivers import lockstep, serial

DRIVERS = {"serial": serial.advance, "lockstep": lockstep.advance}
