"""python -m benchmarks.gateway [PART ...]: prints the tables of docs/performance.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.gateway import commands, cpu, latency, models, receivers
from benchmarks.gateway.loads import Load

PARTS = ("peers", "scaling", "overload", "latency", "overheads", "others")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(PARTS)}")
parser.add_argument("--data", type=Path, default=Path("../shared/data"))
parser.add_argument("--seconds", type=int, default=8, help="of steady load in each measurement")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")

if not receivers.NODE_RED.exists():
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts"], cwd=receivers.HERE, check=True
    )
with tempfile.TemporaryDirectory() as folder:
    model, data, seconds = Path(folder, "tennessee.onnx"), options.data, options.seconds
    load = Load("batch", *models.train(data, model))
    parts = {
        "peers": cpu.against_peers(load, model, seconds),
        "scaling": cpu.scaling(load, model, data, seconds),
        "overload": cpu.overload(load, model, seconds),
        "latency": latency.latency(load, model, seconds),
        "overheads": commands.overheads(load, model, data),
        "others": commands.others(data),
    }
    for part in options.parts or PARTS:
        print(f"\n## {part}\n")
        for line in parts[part]:
            print(line, flush=True)
