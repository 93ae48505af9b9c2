"""Module, rewritten module, ONNX, passes, proof, bundle: the one path from a model to a device."""
