"""The score of the `gpu-packing` preset."""
