"""Turns a written protocol into a resolved one, and checks it against the registered components."""
