- id: vramplan
  name: vramplan
  description: Checks that the models in vramplan.yaml keep their GPU memory budgets
  language: rust
  entry: vramplan gate
  files: '\.onnx$|(^|/)vramplan\.(ya?ml|baseline\.json)$'
  pass_filenames: false

- id: vramplan-installed
  name: vramplan
  description: The same check, with the vramplan that is on the PATH
  language: system
  entry: vramplan gate
  files: '\.onnx$|(^|/)vramplan\.(ya?ml|baseline\.json)$'
  pass_filenames: false
