"""The parts of the benchmark. Each is a function from a `Bench` to a `Result`."""
