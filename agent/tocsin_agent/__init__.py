"""The gateway's side of Tocsin: from live tags to alarms."""

import os

# Every route to onnxruntime passes through here, and it reads this once, on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
