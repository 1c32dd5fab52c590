"""The parts of bench/run. Each measures something, and returns a Section of the report."""
