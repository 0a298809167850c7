"""Each check reads a `Subject`, and yields faults and notes."""
