"""The parts of a model: how each is fitted, and how each is written as ONNX."""
