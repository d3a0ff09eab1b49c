"""The workstation's side of Tocsin: from plant history to models."""

import tocsin_agent  # noqa: F401  (turns onnxruntime's telemetry off before anything loads it)
