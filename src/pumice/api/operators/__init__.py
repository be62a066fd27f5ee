"""The jobs of operators, such as PyTorchJob and JobSet: their fields, and the pods and gangs that they stand for."""
