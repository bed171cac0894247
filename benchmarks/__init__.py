"""Run each as `python -m benchmarks.NAME`. The page of docs/ that shows its figures has the command."""
