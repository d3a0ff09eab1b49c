"""The running service: its loop, its stored state and its control socket."""
