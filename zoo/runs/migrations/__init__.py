"""Everything that reads the runs and searches of earlier formats."""
