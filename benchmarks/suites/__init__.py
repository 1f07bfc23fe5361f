"""The ONNX files of the mode `models`: the built-in suites, and any folder.

The contestants' processes import this package, so this file imports nothing.
"""
