"""The model contract: network inputs, and inference with ONNX Runtime."""
