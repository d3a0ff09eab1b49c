"""A plant to try Tocsin on: a simulated grinding circuit, and servers that stream any history."""
