"""The jobs of operators, such as PyTorchJob and JobSet: the pods and gangs that they stand for."""
