"""`tocsin demo`: the real commands and the real agent, on the simulated plant."""
