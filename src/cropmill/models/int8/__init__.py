"""From a float ONNX model to one that computes in 8-bit integers. Start reading at `quantise.py`."""
