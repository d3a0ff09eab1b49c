"""One network trained across sites that keep their rows, on Flower."""

import os

# Flower reads these as it is imported, here and in the processes that Tocsin starts.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")
