"""The machine: start-up, hardware, processes, signals and files."""
