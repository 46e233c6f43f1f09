"""The folder that sprat.as_onnxruntime puts first on the path."""
